// Defines `subset` and `random_split`, which select some of the samples of a data set.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/names.hpp"
#include "lamina/data/order.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {

/// `Subset` is a selection of another data set's samples, as returned by `subset` or
/// `random_split`. It has `columns()`, `classes()`, `label_columns()` and `pad_values()` if the
/// underlying data set does.
template <concepts::Dataset Data>
class Subset : public detail::bases::DatasetWrapper<Data> {
  using detail::bases::DatasetWrapper<Data>::data_;

 public:
  using Input = typename Data::Input;    ///< This is the underlying data set's `Input`.
  using Target = typename Data::Target;  ///< This is the underlying data set's `Target`.
  /// A subset is prefetched if the underlying data set would be.
  static constexpr bool prefetch = detail::prefetches<Data>;

  /// Returns the number of samples.
  Index size() const { return std::ssize(indices_); }
  /// Returns the underlying data set.
  const Data& dataset() const& { return *data_; }
  Data dataset() const&&
    requires std::copy_constructible<Data>
  {
    return *data_;
  }
  /// Returns the index of each sample in the underlying data set.
  const std::vector<Index>& indices() const& { return indices_; }
  std::vector<Index> indices() const&& { return indices_; }

  /// Returns the dynamic extents of a sample's inputs and then of its targets, as a `std::array`.
  /// Throws if the index is out of range.
  auto lengths(Index index) const
    requires detail::Ragged<Data>
  {
    return detail::lengths_of_sample(*data_, source_index(index));
  }

  /// Writes sample number `sample.index` to the views `sample.input` and `sample.target`. Throws if
  /// the index is out of range.
  void read(const auto& sample) const { read_adjusted(sample, detail::NoAdjustment{}); }

 private:
  friend detail::DatasetMaker;
  friend detail::SourceReader;

  Subset(const detail::SharedValue<Data>& data, std::vector<Index> indices)
      : detail::bases::DatasetWrapper<Data>(data), indices_(std::move(indices)) {
    const auto data_size = static_cast<Index>(data_->size());
    for (const Index index : indices_) detail::check_sample_index(index, data_size);
  }

  Index source_index(Index index) const {
    if (index < 0 || index >= size())
      detail::fail("a subset of ", size(), " has no sample ", index);
    return indices_[detail::to_size(index)];
  }

  void read_adjusted(auto sample, const auto& adjust) const {
    sample.index = source_index(sample.index);
    detail::SourceReader::read(*data_, sample, adjust);
  }

  std::vector<Index> indices_;
};

namespace detail {

template <class Data>
inline constexpr std::uint32_t transforms_in<Subset<Data>> = transforms_in<Data>;

template <class Data>
inline constexpr bool wraps_dataset<Subset<Data>> = true;

// Returns the number of samples in each part of a `random_split`. Integer lengths are used as they
// are. Fractions of `data_size` are rounded down, and the remaining samples are dealt to the parts
// in turn.
template <class Length>
std::vector<Index> part_sizes(std::span<const Length> lengths, Index data_size) {
  constexpr bool counts = std::integral<Length>;
  const double expected = counts ? static_cast<double>(data_size) : 1;
  std::vector<Index> sizes;
  double total = 0;
  Index left = data_size;
  for (const Length length : lengths) {
    const auto value = static_cast<double>(length);
    if (!(value >= 0 && value <= expected)) {
      fail("random_split needs lengths from 0 to ", expected, ", but got ", length);
    }
    total += value;
    sizes.push_back(static_cast<Index>(counts ? value : value * static_cast<double>(data_size)));
    left -= sizes.back();
  }
  if (std::abs(total - expected) > 1e-6) {
    fail("random_split needs lengths that add up to ", expected, ", but they add up to ", total);
  }
  // `left` may also be negative, since fractions of type `float` can add up to a little over 1.
  for (std::size_t part = 0; left != 0; part = (part + 1) % sizes.size()) {
    const Index change = left > 0 ? 1 : -Index{sizes[part] > 0};
    sizes[part] += change;
    left -= change;
  }
  return sizes;
}

}  // namespace detail

/// Returns a data set with the samples of `data` at `indices`, in that order. The result owns
/// `data`, unless that is passed as `std::cref(data)`. Throws if an index is out of range.
template <class Data>
  requires concepts::Dataset<detail::Unwrapped<Data>>
Subset<detail::Unwrapped<Data>> subset(Data data, std::vector<Index> indices) {
  using Source = detail::Unwrapped<Data>;
  return detail::DatasetMaker::make<Subset<Source>>(detail::SharedValue<Source>{std::move(data)},
                                                    std::move(indices));
}

/// Splits `data` at random into an array of disjoint subsets, as in
/// `auto [train, validation] = random_split(data, {0.9, 0.1}, Seed{1})`.
///
/// The lengths are either fractions that add up to 1, or counts that add up to the size of `data`.
/// Throws if they are neither. The subsets share ownership of `data`, unless that is passed as
/// `std::cref(data)`.
template <class Data, class Length, std::size_t Parts>
  requires concepts::Dataset<detail::Unwrapped<Data>> && std::is_arithmetic_v<Length>
std::array<Subset<detail::Unwrapped<Data>>, Parts> random_split(Data data,
                                                                const Length (&lengths)[Parts],
                                                                Seed seed) {
  const detail::SharedValue<detail::Unwrapped<Data>> shared{std::move(data)};
  const auto data_size = static_cast<Index>(shared->size());
  const std::vector<Index> sizes = detail::part_sizes<Length>(lengths, data_size);
  std::vector<Index> order(detail::to_size(data_size));
  // Epoch -1 gives an order that no training epoch uses with the same seed.
  detail::shuffle(order, seed, -1);

  using Part = Subset<detail::Unwrapped<Data>>;
  auto end = order.begin();
  const auto take = [&](Index size) {
    end += size;
    return detail::DatasetMaker::make<Part>(shared, std::vector<Index>(end - size, end));
  };
  return [&]<std::size_t... Positions>(std::index_sequence<Positions...>) {
    return std::array<Part, Parts>{take(sizes[Positions])...};
  }(std::make_index_sequence<Parts>{});
}

}  // namespace lamina::inline LAMINA_ISA
