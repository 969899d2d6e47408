// Defines the nodes through which a step of a stream reads memory that outlives it, and the
// description of a graph that has them. step_graph.hpp adds them, and stream_state.hpp owns that
// memory.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A Cache describes a value whose earlier positions a step reads. They are stored in order, with
// each position's elements together.
struct Cache {
  // A step with this `history` reads all the earlier positions.
  static constexpr Index all = -1;

  // This is the output of the node that appends the new positions. It starts with the earlier ones.
  std::size_t value = 0;
  SymInt position_size{};
  DType type = DType::f32;
  // A step reads this many earlier positions. Those before the first hold `fill`.
  Index history = all;
  double fill = 0;
};

// A StepLayout says how a graph computes a model a few positions at a time.
struct StepLayout {
  // These are the results of a step, and the node that stands for its new positions of the input.
  std::vector<std::size_t> outputs{};
  std::size_t input = 0;
  // These values depend on neither the first input nor its length, so they are computed once for a
  // sequence. A step reads each through the matching one of `held`.
  std::vector<std::size_t> constants{};
  std::vector<std::size_t> held{};
  std::vector<Cache> caches{};
};

// Copies the new positions of a value to the end of its output, which starts with the earlier ones.
// `rows` is the bytes of the earlier positions, and `columns` the bytes of the new ones.
template <concepts::Device D>
void append_positions(const Call& call) {
  const OpBindings& bindings = call.bindings;
  auto* const to = static_cast<std::byte*>(call.pass.addresses[bindings.output]);
  Memory<D>::copy(to + bindings.rows.at(call.pass.sizes()), call.pass.addresses[bindings.inputs[0]],
                  to_size(bindings.columns.at(call.pass.sizes())));
}

}  // namespace lamina::inline LAMINA_ISA::detail
