// Parts of a data set.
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

/// Some samples of another data set, from `subset` or `random_split`. It has the `columns()`,
/// `classes()` and `label_columns()` of the whole, if that has them.
template <concepts::Dataset Data>
class Subset : public detail::bases::NamesOfSource<Data> {
  using detail::bases::NamesOfSource<Data>::data_;

 public:
  using Input = typename Data::Input;    ///< As in the whole.
  using Target = typename Data::Target;  ///< As in the whole.
  /// As in the whole.
  static constexpr bool prefetch = detail::prefetches<Data>;

  /// The number of samples.
  Index size() const { return std::ssize(indices_); }
  /// The whole data set.
  const Data& dataset() const& { return *data_; }
  Data dataset() const&&
    requires std::copy_constructible<Data>
  {
    return *data_;
  }
  /// Each sample's index in the whole.
  const std::vector<Index>& indices() const& { return indices_; }
  std::vector<Index> indices() const&& { return indices_; }

  /// Writes out one sample, as `concepts::Dataset` describes. Throws if it is out of range.
  void read(const auto& sample) const { read_adjusted(sample, detail::NoAdjustment{}); }

 private:
  friend detail::DatasetMaker;
  friend detail::SourceReader;

  Subset(const detail::Shared<Data>& data, std::vector<Index> indices)
      : detail::bases::NamesOfSource<Data>(data), indices_(std::move(indices)) {
    const auto whole = static_cast<Index>(data_->size());
    for (const Index index : indices_) {
      if (index < 0 || index >= whole) {
        detail::fail("a data set of ", whole, " has no sample ", index);
      }
    }
  }

  void read_adjusted(auto sample, const auto& adjust) const {
    if (sample.index < 0 || sample.index >= size()) {
      detail::fail("a subset of ", size(), " has no sample ", sample.index);
    }
    sample.index = indices_[detail::to_size(sample.index)];
    detail::SourceReader::read(*data_, sample, adjust);
  }

  std::vector<Index> indices_;
};

namespace detail {

template <class Data>
inline constexpr std::uint32_t transforms_in<Subset<Data>> = transforms_in<Data>;

template <class Data>
inline constexpr bool wraps_dataset<Subset<Data>> = true;

// Counts as they are. Fractions are rounded down, and the parts take turns at what is left.
template <class Length>
std::vector<Index> part_sizes(std::span<const Length> lengths, Index whole) {
  constexpr bool counts = std::integral<Length>;
  const double expected = counts ? static_cast<double>(whole) : 1;
  std::vector<Index> sizes;
  double total = 0;
  Index left = whole;
  for (const Length length : lengths) {
    const auto value = static_cast<double>(length);
    if (!(value >= 0 && value <= expected)) {
      fail("random_split needs lengths from 0 to ", expected, ", but got ", length);
    }
    total += value;
    sizes.push_back(static_cast<Index>(counts ? value : value * static_cast<double>(whole)));
    left -= sizes.back();
  }
  if (std::abs(total - expected) > 1e-6) {
    fail("random_split needs lengths that add up to ", expected, ", but they add up to ", total);
  }
  // Fractions in float can add up to a little over 1.
  for (std::size_t part = 0; left != 0; part = (part + 1) % sizes.size()) {
    const Index change = left > 0 ? 1 : -Index{sizes[part] > 0};
    sizes[part] += change;
    left -= change;
  }
  return sizes;
}

}  // namespace detail

/// The samples of `data` at `indices`, in that order. The result owns `data`, unless that is a
/// `std::cref`. Throws if an index is out of range.
template <class Data>
  requires concepts::Dataset<detail::Unwrapped<Data>>
Subset<detail::Unwrapped<Data>> subset(Data data, std::vector<Index> indices) {
  using Whole = detail::Unwrapped<Data>;
  return detail::DatasetMaker::make<Subset<Whole>>(detail::Shared<Whole>{std::move(data)},
                                                   std::move(indices));
}

/// An array of subsets that share out the samples at random, as in `auto [train, validation] =
/// random_split(data, {0.9, 0.1}, Seed{1})`. The lengths are fractions that add up to 1, or counts
/// that add up to the size; it throws otherwise. The parts share `data`, held as by `subset`.
template <class Data, class Length, std::size_t Parts>
  requires concepts::Dataset<detail::Unwrapped<Data>> && std::is_arithmetic_v<Length>
std::array<Subset<detail::Unwrapped<Data>>, Parts> random_split(Data data,
                                                                const Length (&lengths)[Parts],
                                                                Seed seed) {
  const detail::Shared<detail::Unwrapped<Data>> shared{std::move(data)};
  const auto whole = static_cast<Index>(shared->size());
  const std::vector<Index> sizes = detail::part_sizes<Length>(lengths, whole);
  std::vector<Index> order(detail::to_size(whole));
  detail::shuffle(order, seed, -1);  // no epoch has this order

  using Part = Subset<detail::Unwrapped<Data>>;
  auto end = order.begin();
  const auto take = [&](Index size) {
    end += size;
    return detail::DatasetMaker::make<Part>(shared, std::vector<Index>(end - size, end));
  };
  return [&]<std::size_t... Each>(std::index_sequence<Each...>) {
    return std::array<Part, Parts>{take(sizes[Each])...};
  }(std::make_index_sequence<Parts>{});
}

}  // namespace lamina::inline LAMINA_ISA
