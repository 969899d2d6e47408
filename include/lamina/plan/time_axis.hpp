// Follows an axis through a layer, which is how the steps of a padded sequence are found.
#pragma once

#include <cstddef>
#include <span>

#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int no_axis = -1;

// How a sample's elements lie along one of its axes.
constexpr Lines lines_in(std::span<const Index> shape, int axis) {
  Lines lines{.length = shape[to_size(axis)]};
  for (const Index extent : shape.first(to_size(axis))) lines.outer *= extent;
  for (const Index extent : shape.subspan(to_size(axis) + 1)) lines.inner *= extent;
  return lines;
}

// The axis of a layer's output that has the entries of this axis of its input, if any does.
constexpr int axis_after(const Traits& traits, std::span<const Index> input,
                         std::span<const Index> output, int axis) {
  const Lines before = lines_in(input, axis);
  // A layer that leaves one axis of several has summed the sequence up, whatever its extent is.
  const bool reduces = output.size() == 1 && input.size() > 1;
  for (int candidate = 0; candidate < std::ssize(output); ++candidate) {
    const Lines after = lines_in(output, candidate);
    bool same = candidate == axis && !reduces;
    if (traits.kind == Kind::view) same = after.outer == before.outer;
    if (!traits.permutation.empty()) same = traits.permutation[to_size(candidate)] == axis;
    if (same && after.length == before.length) return candidate;
  }
  return no_axis;
}

}  // namespace lamina::inline LAMINA_ISA::detail
