#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// One number for each axis of a tensor, as a value.
class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(std::initializer_list<Index> values) : rank_(values.size()) {
    if (rank_ > values_.size()) fail("a parameter can have ", values_.size(), " axes at most");
    std::copy(values.begin(), values.end(), values_.begin());
  }

  constexpr std::span<const Index> values() const { return {values_.data(), rank_}; }

  // Whether these are the numbers from 0 to rank - 1, in some order.
  constexpr bool permutes(std::size_t rank) const {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (std::count(values_.begin(), values_.begin() + rank, static_cast<Index>(axis)) != 1)
        return false;
    }
    return rank == rank_;
  }

  constexpr Index product() const {
    Index result = 1;
    for (const Index value : values()) result *= value;
    return result;
  }

 private:
  std::array<Index, 6> values_{};
  std::size_t rank_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// A tensor that the model keeps for a layer.
struct Parameter {
  /// Who changes it. All but an absent one are saved in files.
  enum class Role : std::uint8_t {
    trained,  ///< The optimiser updates it.
    buffer,   ///< The layer updates it, as batch norm does its running mean.
    counter,  ///< A buffer of `std::int64_t`.
    absent,   ///< An option switched it off.
  };

  /// The last part of its name in files.
  std::string_view name;
  /// Its extents in files, in PyTorch's order: up to six, in braces.
  detail::Axes shape{};
  /// If positive, it starts uniform within `gain` / sqrt(fan_in) of zero.
  Index fan_in = 0;
  /// 1 for most of PyTorch's weights.
  double gain = 1;
  /// If `fan_in` is not positive, every element starts as this.
  double value = 0;
  /// If positive, and `fan_in` is not, it starts normal about `value` with this standard deviation.
  double deviation = 0;
  /// If not negative, this entry of its first axis starts as zeros, as an embedding's padding does.
  Index zero_row = -1;
  /// The axes of `shape` from outermost to innermost in memory, if the layer wants them reordered.
  detail::Axes order{};
  /// Which function of the context gives it: `parameter`, `buffer` or `counter`.
  Role role = Role::trained;
};

}  // namespace lamina
