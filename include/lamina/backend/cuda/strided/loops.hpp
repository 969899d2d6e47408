// Finds the elements of strided arrays that belong to a position in a nest of loops. It needs no
// divide instruction, and works in 32 bits unless the loop or an array is too large for that.
#pragma once

#include <array>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "lamina/backend/cuda/indexing.hpp"
#include "lamina/backend/strided.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// The coordinates of a position, innermost first. They stay in registers, since every loop over
// them is unrolled.
struct Coordinates {
  Index along[max_axes];
};

// Returns the extent or the stride of the innermost axis, or `otherwise` if there are no axes.
inline Index innermost(const LoopNest& loop, const std::array<Index, max_axes>& values,
                       Index otherwise) {
  return loop.rank > 0 ? values[to_size(loop.rank - 1)] : otherwise;
}

// A nest of loops and the strides of at most `Arrays` arrays, as a kernel's argument.
template <int Arrays>
class DeviceLoop {
 public:
  explicit DeviceLoop(const LoopNest& loop)
      : rank_(loop.rank), narrow_(count_positions(loop) <= max_int) {
    for (int axis = 0; axis < rank_; ++axis) {
      const Index extent = maximum(loop.extents[to_size(rank_ - 1 - axis)], Index{1});
      if (extent <= max_int) narrow_extents_[axis] = IntDivisor{extent};
      extents_[to_size(axis)] = Divisor<dynamic>{extent};
    }
  }

  // Takes the strides of one of the arrays, outermost first.
  void set_strides(int array, const std::array<Index, max_axes>& strides) {
    Index reach = 0;
    for (int axis = 0; axis < rank_; ++axis) {
      const Index stride = strides[to_size(rank_ - 1 - axis)];
      strides_[array * rank_ + axis] = stride;
      reach += std::abs(stride) * (extents_[to_size(axis)].value() - 1);
    }
    if (reach > max_int) narrow_ = false;
  }

  LAMINA_DEVICE Coordinates locate(Index position) const {
    Coordinates found{};
    LAMINA_DEVICE_UNROLL
    for (int axis = 0; axis < max_axes; ++axis) {
      found.along[axis] = position;
      if (axis + 1 >= rank_) break;
      if (narrow_) {
        const Division division = narrow_extents_[axis].divide(static_cast<int>(position));
        found.along[axis] = division.remainder;
        position = division.quotient;
      } else {
        position = extents_[to_size(axis)].quotient(position);
        found.along[axis] -= position * extents_[to_size(axis)].value();
      }
    }
    return found;
  }

  LAMINA_DEVICE Index offset_in(int array, const Coordinates& at) const {
    return narrow_ ? offset_as<int>(array, at) : offset_as<Index>(array, at);
  }

  LAMINA_DEVICE Index inner_stride(int array) const { return strides_[array * rank_]; }

 private:
  template <class Integer>
  LAMINA_DEVICE Integer offset_as(int array, const Coordinates& at) const {
    Integer offset = 0;
    LAMINA_DEVICE_UNROLL
    for (int axis = 0; axis < max_axes; ++axis) {
      if (axis >= rank_) break;
      const Index stride = strides_[array * rank_ + axis];
      offset += static_cast<Integer>(at.along[axis]) * static_cast<Integer>(stride);
    }
    return offset;
  }

  using Extents = std::array<Divisor<dynamic>, max_axes>;

  template <std::size_t... Axis>
  static constexpr Extents ones(std::index_sequence<Axis...> /*axes*/) {
    return Extents{(static_cast<void>(Axis), Divisor<dynamic>{1})...};
  }

  int rank_;
  bool narrow_;
  IntDivisor narrow_extents_[max_axes];
  // The strides of all the arrays follow one another, so that a kernel reads few cache lines.
  Index strides_[std::size_t{Arrays} * max_axes] = {};
  Extents extents_ = ones(std::make_index_sequence<max_axes>{});
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
