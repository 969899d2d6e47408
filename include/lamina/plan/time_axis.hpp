// These functions follow one axis of a tensor through a layer. Lengths and padding masks describe
// the time axis of a sequence, and a layer such as Permute or Reshape may move or destroy that
// axis. Lowering follows it forwards to check a network, and the planner follows it back to the
// inputs.
#pragma once

#include <cstddef>
#include <span>

#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int no_axis = -1;

// Views a shape as (outer, length, inner), where `length` is the extent of `axis`, and the other
// two are the products of the extents before and after it.
constexpr AxisSlices split_at_axis(std::span<const Index> shape, int axis) {
  AxisSlices lines{.length = shape[to_size(axis)]};
  for (const Index extent : shape.first(to_size(axis))) lines.outer *= extent;
  for (const Index extent : shape.subspan(to_size(axis) + 1)) lines.inner *= extent;
  return lines;
}

// Returns the axis of a layer's output that corresponds to `axis` of its input, or `no_axis` if
// none does. The axis must keep its extent. A permutation says where it goes, a reshape must leave
// the same number of elements outside it, and any other layer is assumed to leave it in place.
constexpr int axis_after(const Traits& traits, std::span<const Index> input,
                         std::span<const Index> output, int axis) {
  const AxisSlices before = split_at_axis(input, axis);
  // A layer that turns several axes into one has reduced over the sequence, even if the extent of
  // its output happens to equal the sequence's length.
  const bool reduces = output.size() == 1 && input.size() > 1;
  for (int candidate = 0; candidate < std::ssize(output); ++candidate) {
    const AxisSlices after = split_at_axis(output, candidate);
    bool same = candidate == axis && !reduces;
    if (traits.kind == Kind::view) same = after.outer == before.outer;
    if (!traits.permutation.empty()) same = traits.permutation[to_size(candidate)] == axis;
    if (same && after.length == before.length) return candidate;
  }
  return no_axis;
}

}  // namespace lamina::inline LAMINA_ISA::detail
