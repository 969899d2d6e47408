// What the planner makes: the operations of a forward and a backward pass, with their buffers.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/plan/arena.hpp"
#include "lamina/plan/fusion.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct Operation {
  Function run = nullptr;
  WorkspaceFunction workspace = nullptr;  // for both passes
  PrepareFunction prepare = nullptr;
  OpBindings bindings{};
  Index exchanged = 0;               // numbers that it adds up with any peers
  Layout converts_to = Layout::any;  // for a change of layout in the forward pass
  bool clears_padding = false;       // see padded_inputs.hpp
  std::size_t reverses = 0;  // in the backward pass, the forward operation that it is part of
};

// A piece of a flat array.
struct Bytes {
  std::size_t offset = 0;
  std::size_t count = 0;
};

struct Plan {
  bool training = false;
  std::vector<Operation> forward{};
  std::vector<Operation> backward{};
  std::vector<Buffer> buffers{};  // by slot
  ArenaSize arena{};
  std::vector<Slot> inputs{};  // which are the caller's memory
  std::vector<Slot> input_gradients{};
  std::vector<Slot> outputs{};
  std::vector<Slot> output_gradients{};
  Slot faults = no_slot;
  std::vector<Slot> carried{};     // from one call to the next
  std::vector<Bytes> discarded{};  // frozen parameters, whose gradients a user's layer finds anyway
  std::vector<Fold> folds{};
};

}  // namespace lamina::inline LAMINA_ISA::detail
