// These functions follow the time axis of a sequence through a network. Lengths and padding masks
// describe that axis, and a layer such as Permute or a pool may move or change it. Lowering follows
// it forwards to check a network, and the planner follows it back to the inputs
// (padded_inputs.hpp).
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int no_axis = -1;

// Returns the axis of its output on which a layer that is not a reshape puts `axis` of its input,
// or `no_axis`. A permutation says where it goes, and any other layer is assumed to leave it in
// place. A layer that turns several axes into one has reduced over the sequence.
constexpr int place_after(const Traits& traits, std::size_t input_rank, std::size_t output_rank,
                          int axis) {
  for (std::size_t place = 0; place < traits.permutation.size(); ++place) {
    if (traits.permutation[place] == axis) return static_cast<int>(place);
  }
  return to_size(axis) >= output_rank || (output_rank == 1 && input_rank > 1) ? no_axis : axis;
}

// Returns the number of elements in a part of a shape, or `dynamic`.
constexpr Index size_of_axes(std::span<const Index> extents) {
  Index size = 1;
  for (const Index extent : extents) {
    if (extent == dynamic) return dynamic;
    size *= extent;
  }
  return size;
}

// Returns the axis of a layer's output that corresponds to `axis` of its input, or `no_axis` if
// none does. The axis must keep its extent, and a reshape must leave the same number of elements on
// each side of it. Dynamic extents count as equal here, and `PaddingOrigins` checks them later.
constexpr int axis_after(const Traits& traits, std::span<const Index> input,
                         std::span<const Index> output, int axis) {
  const std::size_t from = to_size(axis);
  for (std::size_t to = 0; to < output.size(); ++to) {
    const bool same =
        traits.kind == Kind::view
            ? size_of_axes(output.first(to)) == size_of_axes(input.first(from)) &&
                  size_of_axes(output.subspan(to + 1)) == size_of_axes(input.subspan(from + 1))
            : place_after(traits, input.size(), output.size(), axis) == static_cast<int>(to);
    if (same && output[to] == input[from]) return static_cast<int>(to);
  }
  return no_axis;
}

// A PaddingOrigins remembers the values together with which some lengths or a mask were given to a
// composition. The types cannot show that a layer has changed a dynamic number of steps, so that is
// found while the graph is written, by comparing a sequence's length with those values' extents.
class PaddingOrigins {
 public:
  LAMINA_LAZY void add(std::span<const std::size_t> data, std::span<const std::size_t> padding) {
    for (const std::size_t lengths : padding) {
      for (const std::size_t value : data) {
        for (const std::size_t one : {lengths, value}) push_back(pairs_, one & ~bypassed_bit);
      }
    }
  }

  // Throws unless each of the values `padding` can describe the first axis of `sequence`. They can
  // if they were never given with other values, as when a layer has just computed them.
  LAMINA_LAZY void check(const OpGraph& graph, std::size_t sequence,
                         std::span<const std::size_t> padding, std::string_view layer,
                         std::string_view path) const {
    const SymInt steps = graph.type_of(sequence & ~bypassed_bit).extent(0);
    for (const std::size_t lengths : padding) {
      bool given = false;
      bool kept = !steps.has_symbols();
      for (std::size_t i = 0; i < pairs_.size(); i += 2) {
        if (pairs_[i] != (lengths & ~bypassed_bit)) continue;
        given = true;
        for (const SymInt& extent : graph.type_of(pairs_[i + 1]).all_extents()) {
          kept = kept || extent == steps;
        }
      }
      if (!given || kept) continue;
      fail("a layer before ", layer, " (layer \"", path,
           "\") changed the steps that the lengths or the mask describe; use a Graph, and name "
           "this layer's inputs");
    }
  }

 private:
  // Each value of lengths or of a mask is followed by one that it was given with.
  std::vector<std::size_t> pairs_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
