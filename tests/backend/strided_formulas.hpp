// What the tests of the strided kernels share: a way to write formulas, and plain loops' offsets.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/harness.hpp"
#include "lamina/backend/strided_kernels.hpp"

namespace strided_formulas {

using namespace harness;
using Op = ElementOp;
using Type = ElementType;
using Strides = std::array<Index, max_axes>;

template <concepts::Scalar T>
using Kernels = StridedKernels<Tested, T>;

// Each function appends a step, and returns its position.
struct Formula {
  using Step = std::uint8_t;

  Step load(Step input, Type type = Type::real) { return add(Op::load, type, input); }
  Step constant(double value, Type type = Type::real) {
    const Step step = add(Op::constant, type, 0);
    steps.back().real = value;
    if (type != Type::real) steps.back().integer = static_cast<std::int64_t>(value);
    return step;
  }
  Step real(Op op, Step a, Step b = 0, Step c = 0) { return add(op, Type::real, a, b, c); }
  Step add(Op op, Type type, Step a, Step b = 0, Step c = 0) {
    steps.push_back({.op = op, .type = type, .operands = {a, b, c}});
    return static_cast<Step>(steps.size() - 1);
  }

  std::vector<FormulaStep> steps;
};

inline LoopNest loop_of(const std::vector<Index>& extents) {
  LoopNest loop{.rank = static_cast<int>(extents.size())};
  std::copy(extents.begin(), extents.end(), loop.extents.begin());
  return loop;
}

// The layout of an array within a buffer of `size` elements.
struct Arrangement {
  Index offset = 0;
  Strides strides{};
  Index size = 1;

  // Stores the axes in the given order, outermost first, and broadcasts along those that it omits.
  // Each axis is followed by `gap` unused positions.
  Arrangement(const LoopNest& loop, const std::vector<int>& order, Index gap = 0) {
    for (std::size_t i = order.size(); i-- > 0;) {
      strides[to_size(order[i])] = size;
      size *= loop.extents[to_size(order[i])] + gap;
    }
  }
  explicit Arrangement(const LoopNest& loop) {
    for (std::size_t axis = to_size(loop.rank); axis-- > 0; size *= loop.extents[axis]) {
      strides[axis] = size;
    }
  }

  void reverse(const LoopNest& loop, std::size_t axis) {
    offset += (loop.extents[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }

  Index at(const LoopNest& loop, Index position) const {
    Index result = offset;
    for (std::size_t axis = to_size(loop.rank); axis-- > 0; position /= loop.extents[axis]) {
      result += position % loop.extents[axis] * strides[axis];
    }
    return result;
  }

  template <concepts::Element V>
  StridedArray of(Buffer<V>& buffer) const {
    return {buffer.data(), dtype_of<V>, offset, strides};
  }
};

// Permutes, pads and reverses axes at random, and drops some if `broadcast` is set.
inline Arrangement random_layout(Dice& dice, const LoopNest& loop, bool broadcast) {
  if (dice.below(4) == 0) return Arrangement{loop};
  const bool permuted = dice.flip();
  std::vector<int> order;
  for (int axis = 0; axis < loop.rank; ++axis) {
    if (broadcast && dice.below(3) == 0) continue;
    order.insert(order.end() - (permuted ? dice.below(std::ssize(order) + 1) : 0), axis);
  }
  Arrangement layout{loop, order, dice.below(4) == 0 ? 1 : 0};
  if (loop.rank > 0 && dice.below(5) == 0) layout.reverse(loop, to_size(dice.below(loop.rank)));
  return layout;
}

template <concepts::Scalar T>
Scratch scratch_for(int threads) {
  return {threads, Kernels<T>::workspace(queue_with(threads))};
}

// Returns small whole numbers, whose sums and products are exact in any order.
template <concepts::Element V>
Buffer<V> whole_numbers(Dice& dice, Index count, Index low, Index high) {
  Buffer<V> result(count);
  for (Index i = 0; i < count; ++i) result[i] = static_cast<V>(low + dice.below(high - low + 1));
  return result;
}

// A NaN equals a NaN here, and the two zeros differ.
inline bool identical(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

}  // namespace strided_formulas
