// Finds the extents of a data set's samples without reading them, and defines `PadValues`.
//
// A data set is called ragged if its `Input` or `Target` has a dynamic extent. A sample's "lengths"
// are its dynamic extents: those of each input in the order of its axes, and then those of each
// target.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <vector>

#include "lamina/core/input.hpp"

namespace lamina::inline LAMINA_ISA {

/// `PadValues` says what fills a batch beyond the end of a shorter sample. A data set may return it
/// from a function `pad_values()`. Each list is empty, or has one number for all the tensors, or
/// has one for each.
struct PadValues {
  /// The inputs are padded with 0 by default.
  std::vector<double> inputs{};
  /// This is for a loss of your own that recognises padding by its value. A loss that has an
  /// `ignore_index` always gets that.
  std::vector<double> targets{};
};

namespace detail {

template <class... A, class... B>
List<A..., B...> joined(List<A...>, List<B...>);

// These are the `List`s of a data set's inputs, of its targets, and of both.
template <class Data>
using InputsOf = typename Parts<typename Data::Input>::Fields;
template <class Data>
using TargetsOf = FieldsIn<typename Data::Target>;
template <class Data>
using TensorsOf = decltype(joined(InputsOf<Data>{}, TargetsOf<Data>{}));

template <class Data>
concept Ragged = has_dynamic_field<InputsOf<Data>> || has_dynamic_field<TargetsOf<Data>>;

template <Field... F>
constexpr std::size_t count_lengths(List<F...> /*fields*/) {
  return to_size((0 + ... + dynamic_axes<ShapeOf<F>>));
}

template <class Data>
using SampleLengths = std::array<Index, count_lengths(TensorsOf<Data>{})>;

// Returns whether a list of this many lengths says what each dynamic extent of the fields is.
template <Field... F>
constexpr bool lengths_suffice(List<F...> fields, std::size_t given) {
  return given == count_lengths(fields) ||
         ((!ShapeOf<F>::is_dynamic || to_size(dynamic_axes<ShapeOf<F>>) == given) && ...);
}

template <class Data>
concept HasLength = requires(const Data& data, Index index) {
  { data.length(index) } -> std::integral;
};

template <class Data>
concept HasLengths = requires(const Data& data, Index index) {
  requires lengths_suffice(TensorsOf<Data>{},
                           std::tuple_size<decltype(data.lengths(index))>::value);
  static_cast<Index>(data.lengths(index)[0]);
};

// Returns all the lengths of a sample. Throws unless they are positive.
template <Ragged Data>
SampleLengths<Data> lengths_of_sample([[maybe_unused]] const Data& data, Index index) {
  constexpr bool has_lengths = HasLengths<Data> || HasLength<Data>;
  static_assert(has_lengths,
                "a data set with a dynamic extent needs length(index), or lengths(index) that "
                "returns a std::array of the dynamic extents of its inputs and targets");
  SampleLengths<Data> all{};
  if constexpr (HasLengths<Data>) {
    const auto given = data.lengths(index);
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i] = static_cast<Index>(given[i % given.size()]);
    }
  } else if constexpr (HasLength<Data>) {
    all.fill(static_cast<Index>(data.length(index)));
  }
  if (*std::min_element(all.begin(), all.end()) < 1) {
    fail("each dynamic extent must be 1 or more, but those of sample ", index, " are ", all);
  }
  return all;
}

template <class Data>
concept HasPadValues = requires(const Data& data) {
  { data.pad_values() } -> std::convertible_to<PadValues>;
};

// Repeats a single pad value for each of `count` tensors. Throws if there are several values, but
// not one for each.
LAMINA_LAZY void spread_pad_values(std::vector<double>& values, std::size_t count,
                                   const char* tensors) {
  if (values.size() == 1) values = std::vector<double>(count, values[0]);
  if (values.empty() || values.size() == count) return;
  fail("PadValues needs one value, or one for each of the ", count, ' ', tensors, ", not ",
       values.size());
}

// Returns a value for each input of a data set. There is one for each target too, or else none.
template <Ragged Data>
PadValues pad_values_of([[maybe_unused]] const Data& data) {
  PadValues values;
  if constexpr (HasPadValues<Data>) values = data.pad_values();
  if (values.inputs.empty()) values.inputs.push_back(0);
  spread_pad_values(values.inputs, InputsOf<Data>::size, "inputs");
  spread_pad_values(values.targets, TargetsOf<Data>::size, "targets");
  return values;
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
