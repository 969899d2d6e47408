// Defines `Parameter`, with which a layer declares each of its weights and buffers. The model
// allocates, initialises and saves the tensors from these declarations.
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

// Holds one number for each axis of a tensor, such as its extents or an order of its axes. Unlike a
// `Shape`, it is a value, so tensors of different ranks fit in one array.
class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(std::initializer_list<Index> values) : rank_(values.size()) {
    if (rank_ > values_.size()) fail("a parameter can have ", values_.size(), " axes at most");
    std::copy(values.begin(), values.end(), values_.begin());
    for (const Index value : values) product_ *= value;
  }

  constexpr std::span<const Index> values() const { return {values_.data(), rank_}; }

  // Returns whether the values are the numbers from 0 to rank - 1, in some order.
  constexpr bool permutes(std::size_t rank) const {
    std::array<bool, max_rank> seen{};
    for (const Index axis : values()) {
      if (axis < 0 || to_size(axis) >= rank_ || seen[to_size(axis)]) return false;
      seen[to_size(axis)] = true;
    }
    return rank == rank_;
  }

  constexpr Index product() const { return product_; }

  constexpr bool operator==(const Axes&) const = default;

 private:
  static constexpr std::size_t max_rank = 6;

  std::array<Index, max_rank> values_{};
  std::size_t rank_ = 0;
  Index product_ = 1;
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Declares a tensor that the model keeps for a layer: its name, shape and initial values.
struct Parameter {
  /// The role says what updates the tensor. Every tensor but an absent one is saved in files.
  enum class Role : std::uint8_t {
    /// The optimiser updates the tensor.
    trained,
    /// The layer updates the tensor, as a batch norm does its running mean.
    buffer,
    /// The tensor is a buffer whose elements are `std::int64_t`.
    counter,
    /// An option switched the tensor off, so it has no elements.
    absent,
  };

  /// This is the last part of the tensor's name in files, such as "weight".
  std::string_view name;
  /// These are the tensor's extents as files hold them, in PyTorch's order. Give up to six, in
  /// braces.
  detail::Axes shape{};
  /// If this is positive, the initial values are uniform within `gain` / sqrt(fan_in) of zero.
  Index fan_in = 0;
  /// This scales the range of uniform initial values. It is 1 for most of PyTorch's weights.
  double gain = 1;
  /// If neither `fan_in` nor `deviation` is positive, every element starts with this value.
  double value = 0;
  /// If this is positive and `fan_in` is not, the initial values are normally distributed, with
  /// mean `value` and this standard deviation.
  double deviation = 0;
  /// Unless this is negative, the row with this index along the first axis starts as zeros, as the
  /// vector of an embedding's padding token does.
  Index zero_row = -1;
  /// A layer that wants another order in memory than in files lists the axes of `shape` here, from
  /// the outermost to the innermost.
  detail::Axes order{};
  /// The role also decides which function of the context returns the tensor: `parameter`, `buffer`
  /// or `counter`.
  Role role = Role::trained;
};

}  // namespace lamina
