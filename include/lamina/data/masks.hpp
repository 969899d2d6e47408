// Defines `with_lengths`, `with_padding_mask` and `with_attention_mask`. Each wraps a ragged data
// set (lengths.hpp), and adds an input that tells the model where the padding of another input is.
//
// The new input is padded like any other. An attention mask is a sample of ones that is padded with
// zeros, and a padding mask is a sample of zeros that is padded with ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/core/requirement.hpp"
#include "lamina/data/dataset.hpp"
#include "lamina/data/names.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

enum class MaskKind : std::uint8_t { length, padding, attention };

template <std::size_t... Axis>
Shape<(static_cast<void>(Axis), dynamic)...> all_dynamic(std::index_sequence<Axis...>);

// Returns how many dynamic extents the fields from `first` up to `last` have.
template <Field... F>
constexpr std::size_t count_lengths(List<F...> /*fields*/, std::size_t first, std::size_t last) {
  std::size_t i = 0;
  std::size_t count = 0;
  for (const int axes : {dynamic_axes<ShapeOf<F>>...}) {
    if (i >= first && i < last) count += to_size(axes);
    ++i;
  }
  return count;
}

// `Masked` is the data set that the three functions return. Its last input describes input number
// `Described`.
template <concepts::Dataset Data, MaskKind Kind, std::size_t Described>
class Masked : public bases::DatasetWrapper<Data> {
  using bases::DatasetWrapper<Data>::data_;

  static constexpr std::size_t inputs = InputsOf<Data>::size;
  // The described input has `count` lengths, which follow `first` others.
  static constexpr std::size_t first = count_lengths(InputsOf<Data>{}, 0, Described);
  static constexpr std::size_t count = count_lengths(InputsOf<Data>{}, Described, Described + 1);
  static constexpr std::size_t mask_rank = Kind == MaskKind::length ? 0 : count;
  using Mask = Of<std::conditional_t<Kind == MaskKind::padding, std::uint8_t, std::int64_t>,
                  decltype(all_dynamic(std::make_index_sequence<mask_rank>{}))>;

 public:
  using Input = decltype(joined(InputsOf<Data>{}, List<Mask>{}));
  using Target = typename Data::Target;
  static constexpr bool prefetch = prefetches<Data>;

  explicit Masked(const SharedValue<Data>& data) : bases::DatasetWrapper<Data>(data) {}

  Index size() const { return static_cast<Index>(data_->size()); }

  auto lengths(Index index) const {
    constexpr std::size_t before = count_lengths(InputsOf<Data>{});
    const SampleLengths<Data> own = lengths_of_sample(*data_, index);
    std::array<Index, count_lengths(TensorsOf<Data>{}) + mask_rank> all{};
    Index* next = std::copy_n(own.data(), before, all.data());
    next = std::copy_n(own.data() + first, mask_rank, next);
    std::copy_n(own.data() + before, own.size() - before, next);
    return all;
  }

  PadValues pad_values() const {
    PadValues values = pad_values_of(*data_);
    values.inputs.push_back(Kind == MaskKind::padding ? 1 : 0);
    return values;
  }

  void read(const auto& sample) const { read_adjusted(sample, NoAdjustment{}); }

 private:
  friend SourceReader;

  template <std::size_t... N>
  static auto leading(const auto& views, std::index_sequence<N...> /*inputs*/) {
    return pack(std::get<N>(views)...);
  }

  template <class X, class Y>
  void read_adjusted(const Sample<X, Y>& sample, const auto& adjust) const {
    auto input = leading(sample.input, std::make_index_sequence<inputs>{});
    const Sample<decltype(input), Y> inner{sample.index,    input,       sample.target,
                                           sample.training, sample.seed, sample.epoch};
    SourceReader::read(*data_, inner, adjust);
    const auto mask = std::get<inputs>(sample.input);
    if constexpr (Kind == MaskKind::length) {
      mask() = lengths_of_sample(*data_, sample.index)[first];
    } else {
      std::fill_n(mask.data(), mask.size(), Kind == MaskKind::attention ? 1 : 0);
    }
  }
};

template <class Data, MaskKind Kind, std::size_t Described>
inline constexpr std::uint32_t transforms_in<Masked<Data, Kind, Described>> = transforms_in<Data>;

template <class Data, MaskKind Kind, std::size_t Described>
inline constexpr bool wraps_dataset<Masked<Data, Kind, Described>> = true;

template <MaskKind Kind, std::size_t Described, class Data>
auto add_mask(Data data) {
  using Plain = Unwrapped<Data>;
  constexpr std::size_t count = count_lengths(InputsOf<Plain>{}, Described, Described + 1);
  constexpr bool fits = Kind == MaskKind::length ? count == 1 : count > 0;
  static_assert(fits,
                "a mask needs an input with a dynamic extent, and with_lengths needs an input "
                "with exactly one; the template argument is that input's position");
  if constexpr (fits) {
    return Masked<Plain, Kind, Described>{SharedValue<Plain>{std::move(data)}};
  } else {
    return data;
  }
}

}  // namespace detail

/// Returns a data set that has one more input than `data`, after the others. It is the length of
/// input number `Position`, as the `Of<std::int64_t, Shape<>>` that `LSTM` and `GRU` take. The
/// result owns `data`, unless that is passed as `std::cref(data)`.
template <std::size_t Position = 0, class Data>
  requires concepts::Dataset<detail::Unwrapped<Data>>
auto with_lengths(Data data) {
  return detail::add_mask<detail::MaskKind::length, Position>(std::move(data));
}

/// Adds an input as `with_lengths` does. It is a mask of `std::uint8_t` that is 1 at the padding
/// and 0 elsewhere, as the attention layers take it. It has an axis for each dynamic extent of
/// input number `Position`.
template <std::size_t Position = 0, class Data>
  requires concepts::Dataset<detail::Unwrapped<Data>>
auto with_padding_mask(Data data) {
  return detail::add_mask<detail::MaskKind::padding, Position>(std::move(data));
}

/// Adds a mask as `with_padding_mask` does, but one of `std::int64_t` that is 0 at the padding and
/// 1 elsewhere, like Hugging Face's `attention_mask`.
template <std::size_t Position = 0, class Data>
  requires concepts::Dataset<detail::Unwrapped<Data>>
auto with_attention_mask(Data data) {
  return detail::add_mask<detail::MaskKind::attention, Position>(std::move(data));
}

}  // namespace lamina::inline LAMINA_ISA
