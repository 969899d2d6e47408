// A GeneratorCore feeds a sequence to a Session, and rewinds it. It is the part of a Generator that
// does not depend on the model's type.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "lamina/generate/session.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The members are defined outside the class, so that lamina::precompiled can supply them.
template <concepts::Device D>
class GeneratorCore {
 public:
  // A long prompt is fed in steps of this many positions, which bounds the memory of a step.
  static constexpr Index longest_step = 512;

  explicit GeneratorCore(SharedNetwork<D> network);

  // Appends `count` positions, which are one sample of the first input on the host. If it throws,
  // the sequence is as it was.
  void feed(const void* sample, Index count);

  void rewind(Index position);

  Session<D> session;

 private:
  // Runs the positions of `fed_` from the present one up to `end`.
  void run_up_to(Index end);

  std::size_t position_bytes_ = 0;
  // This holds all the positions so far, since a recurrent layer can only be rewound by running
  // them again.
  std::vector<std::byte> fed_;
  Storage<D> uploaded_;
};

template <concepts::Device D>
GeneratorCore<D>::GeneratorCore(SharedNetwork<D> network)
    : session(std::move(network), longest_step, /*rewinds=*/true) {
  const OpGraph& graph = session.network().graph;
  const AxisSlices time = split_at_time(graph, 1);
  position_bytes_ = to_size(time.outer * time.inner) * size_of(graph.inputs[0].type);
}

template <concepts::Device D>
void GeneratorCore<D>::feed(const void* sample, Index count) {
  const FrozenNetwork<D>& net = session.network();
  const Index size = session.state().size();
  if (net.options.max_extent > 0 && size + count > net.options.max_extent) {
    fail("Generator has ", size, " positions and cannot take ", count,
         " more, because its max_extent is ", net.options.max_extent);
  }
  if (count < 1) fail("feed needs at least one position");
  fed_.resize(to_size(size + count) * position_bytes_);
  copy_by_position(sample, split_at_time(net.graph, count), size_of(net.graph.inputs[0].type),
                   fed_.data() + to_size(size) * position_bytes_);
  session.or_undo([&] { run_up_to(size + count); });
}

template <concepts::Device D>
void GeneratorCore<D>::rewind(Index position) {
  session.network();
  StreamState<D>& state = session.state();
  if (position < 0 || position > state.size()) {
    fail("rewind needs a position from 0 to ", state.size(), ", not ", position);
  }
  if (!state.is_recurrent() || position == state.size()) {
    state.truncate(position);
    return;
  }
  session.or_undo([&] {
    state.truncate(0);
    state.forget_recurrence();
    run_up_to(position);
  });
}

template <concepts::Device D>
void GeneratorCore<D>::run_up_to(Index end) {
  for (Index first = session.state().size(); first < end; first += longest_step) {
    const Index count = (std::min)(longest_step, end - first);
    session.prepare_step(count);
    const void* positions = fed_.data() + to_size(first) * position_bytes_;
    if constexpr (!std::same_as<D, Cpu>) {
      uploaded_.reserve(to_size(count) * position_bytes_);
      transfer<D, Cpu>(uploaded_.data(), positions, to_size(count) * position_bytes_);
      positions = uploaded_.data();
    }
    session.run({&positions, 1});
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
