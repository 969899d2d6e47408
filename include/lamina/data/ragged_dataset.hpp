// Defines `RaggedDataset`, a data set of samples in memory that may differ in length or size.
//
// A "column" holds one input or target of every sample. It is a vector of sequences, of tensors or
// of numbers, or else a tensor with a row for each sample.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"
#include "lamina/data/tensor_dataset.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// These overloads return a view of one sample of a column.
template <concepts::Element E>
View<Shape<dynamic>, Cpu, const E> column_entry(const std::vector<std::vector<E>>& column,
                                                Index row) {
  const std::vector<E>& sequence = column[to_size(row)];
  return {sequence.data(), std::ssize(sequence)};
}
template <concepts::Element E>
auto column_entry(const std::vector<E>& column, Index row) {
  return View<Shape<>, Cpu, const E>{&column[to_size(row)]};
}
template <concepts::Tensor X>
  requires OnDevice<X, Cpu>
auto column_entry(const std::vector<X>& column, Index row) {
  return column[to_size(row)].view();
}
template <concepts::Tensor X>
  requires OnDevice<X, Cpu> && (X::Shape::rank > 0)
auto column_entry(const X& column, Index row) {
  return column[row];
}

template <class C>
concept SampleColumn = requires(const C& column) { detail::column_entry(column, 0); };

template <SampleColumn C>
Index count_entries(const C& column) {
  if constexpr (concepts::Tensor<C>) {
    return column.extent(0);
  } else {
    return std::ssize(column);
  }
}

// These overloads return a tuple of references to one column, or to each column of a tuple.
template <SampleColumn C>
std::tuple<const C&> columns_in(const C& column) {
  return std::tie(column);
}
template <SampleColumn... C>
std::tuple<const C&...> columns_in(const std::tuple<C...>& columns) {
  return columns;
}

template <class X>
concept SampleColumns = requires(const X& columns) { detail::columns_in(columns); };

template <class C, class Entry = decltype(detail::column_entry(std::declval<const C&>(), 0))>
using FieldOfColumn = Of<typename Entry::Element, typename Entry::Shape>;

template <class... C>
List<FieldOfColumn<C>...> fields_of_columns(std::tuple<const C&...>);
template <SampleColumns X>
using FieldsOfColumns = decltype(fields_of_columns(columns_in(std::declval<const X&>())));

}  // namespace detail

/// `RaggedDataset` is a data set of samples in host memory that may differ in length or size. The
/// inputs and the targets are each one of the following, or a tuple of several:
/// - a `std::vector<std::vector<T>>`, whose samples have the shape `Shape<dynamic>`;
/// - a `std::vector` of tensors or views, of any shape;
/// - a `std::vector<T>`, with one number for each sample;
/// - a batch, such as `Labels`.
///
/// These are copied into the data set unless they are moved in. Its copies share them.
template <detail::SampleColumns X, detail::SampleColumns Y = std::tuple<>>
class RaggedDataset {
 public:
  /// `Input` describes one sample of `X`.
  using Input = detail::FieldsOfColumns<X>;
  /// `Target` describes one sample of `Y`.
  using Target = decltype(detail::target_of(detail::FieldsOfColumns<Y>{}));
  /// Samples are read too quickly for a prefetch thread to help.
  static constexpr bool prefetch = false;

  /// Throws if the inputs and the targets hold different numbers of samples. Leave the targets out
  /// for a `FunctionLoss` that takes none.
  explicit RaggedDataset(X inputs, Y targets = {}, PadValues values = {})
      : contents_(Contents{std::move(inputs), std::move(targets), std::move(values)}) {
    for_each_column([&](const auto& column) {
      if (detail::count_entries(column) == size()) return;
      detail::fail("RaggedDataset needs the same number of samples in each input and target, not ",
                   size(), " and ", detail::count_entries(column));
    });
  }

  /// Returns the number of samples.
  Index size() const {
    return detail::count_entries(std::get<0>(detail::columns_in(contents_->inputs)));
  }

  /// Returns the dynamic extents of a sample's inputs and then of its targets, as a `std::array`.
  /// Throws if the index is out of range.
  auto lengths(Index index) const {
    detail::check_sample_index(index, size());
    detail::SampleLengths<RaggedDataset> all{};
    Index* next = all.data();
    for_each_column([&](const auto& column) {
      const auto entry = detail::column_entry(column, index);
      for (std::size_t axis = 0; axis != entry.extents().size(); ++axis) {
        if (decltype(entry)::Shape::extents[axis] == dynamic) *next++ = entry.extents()[axis];
      }
    });
    return all;
  }

  /// Returns the values that the constructor was given.
  PadValues pad_values() const { return contents_->values; }

  /// Copies sample number `sample.index` to the views `sample.input` and `sample.target`. Throws if
  /// the index is out of range, or if the views have other extents than the sample.
  void read(const auto& sample) const {
    detail::check_sample_index(sample.index, size());
    detail::copy_sample(entries(contents_->inputs, sample.index), sample.input);
    detail::copy_sample(entries(contents_->targets, sample.index), sample.target);
  }

 private:
  struct Contents {
    X inputs;
    Y targets;
    PadValues values;
  };

  void for_each_column(const auto& visit) const {
    const auto visit_all = [&](const auto&... column) { (visit(column), ...); };
    std::apply(visit_all, detail::columns_in(contents_->inputs));
    std::apply(visit_all, detail::columns_in(contents_->targets));
  }

  static auto entries(const auto& columns, Index index) {
    return std::apply(
        [&](const auto&... column) { return detail::pack(detail::column_entry(column, index)...); },
        detail::columns_in(columns));
  }

  detail::SharedValue<Contents> contents_;
};

}  // namespace lamina::inline LAMINA_ISA
