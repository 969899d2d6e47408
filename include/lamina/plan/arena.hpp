// This is the planner's last stage, which gives each buffer an offset in the arena. The arena is
// the one allocation that holds all the activations and temporary gradients of a pass.
//
// Time is counted in operations: first those of the forward pass, then those of the backward pass.
// A buffer is live from the operation that writes it to the last one that reads it, and buffers
// that are never live together may share memory. A buffer's "slot" is its index in the plan's list.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/layers/context.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A BufferGradient is what the planner tracks about the gradient of one buffer. That gradient is a
// sum, with one term from each operation that reads the buffer.
struct BufferGradient {
  // This is PyTorch's `requires_grad`.
  bool required = false;
  // This buffer holds the sum of the terms that have been planned so far.
  Slot sum = no_slot;
  // A batch norm's backward pass can add two terms of its output's gradient as it reads them, which
  // saves a residual block one pass over memory. The second term is then kept apart from `sum`.
  bool accepts_second_term = false;
  Slot second_term = no_slot;
  // The backward pass of the buffer's producer must apply the derivative of this fused activation.
  Activation activation = Activation::none;
};

// An ArenaBuffer is one tensor of a pass, such as a layer's output or a gradient.
struct ArenaBuffer {
  // A buffer with this value of `last` lives as long as the pass does.
  static constexpr std::size_t end_of_pass = (std::numeric_limits<std::size_t>::max)();

  // The size is 0 for a buffer that is not in the arena, such as one of the model's inputs.
  std::size_t bytes = 0;
  // If this is true, `bytes` and `offset` are for one sample. Otherwise the size is fixed.
  bool per_sample = true;
  // The buffer is live from operation `first` to operation `last`, inclusive.
  std::size_t first = 0;
  std::size_t last = 0;
  std::size_t offset = 0;
  // If the operation that writes this buffer can work in place, these are inputs of that operation
  // whose memory the buffer may take over, provided that nothing reads them later.
  std::array<Slot, 2> replaces{};
  BufferGradient gradient{};
};

// The arena holds the buffers of fixed size first. The per-sample buffers follow, with their
// offsets and sizes multiplied by the batch size, so one plan serves batches of every size.
struct ArenaSize {
  std::size_t fixed = 0;
  std::size_t per_sample = 0;

  std::size_t bytes(std::size_t batch) const { return fixed + per_sample * batch; }

  std::size_t offset_of(const ArenaBuffer& buffer, std::size_t batch) const {
    return buffer.per_sample ? fixed + buffer.offset * batch : buffer.offset;
  }
};

// Tries to give the buffer in `slot` the memory of a live buffer that it may replace, and returns
// whether it did. That memory is the best choice, since it is in the cache already.
inline bool reuse_input_memory(Slot slot, std::vector<ArenaBuffer>& buffers,
                               std::vector<Slot>& live) {
  ArenaBuffer& buffer = buffers[slot];
  for (const Slot input : buffer.replaces) {
    if (buffers[input].last != buffer.first || buffers[input].bytes != buffer.bytes) continue;
    for (Slot& occupant : live) {
      if (occupant != input) continue;
      buffer.offset = buffers[input].offset;
      occupant = slot;
      return true;
    }
  }
  return false;
}

// Sets the offset of each buffer, and returns the arena's size. The buffers must be in the order in
// which they are first written. A buffer that cannot be written in place takes the lowest gap
// between live buffers that is large enough.
inline ArenaSize assign_offsets(std::vector<ArenaBuffer>& buffers) {
  ArenaSize size;
  // The live per-sample buffers are kept sorted by offset.
  std::vector<Slot> live;
  for (Slot slot = 0; slot < buffers.size(); ++slot) {
    ArenaBuffer& buffer = buffers[slot];
    const std::size_t bytes = aligned(buffer.bytes);
    if (bytes == 0) continue;
    if (!buffer.per_sample) {
      buffer.offset = size.fixed;
      size.fixed += bytes;
      continue;
    }
    std::size_t kept = 0;
    for (const Slot other : live) {
      if (buffers[other].last >= buffer.first) live[kept++] = other;
    }
    while (live.size() > kept) live.pop_back();
    if (reuse_input_memory(slot, buffers, live)) continue;
    std::size_t next = 0;
    for (; next < live.size() && buffers[live[next]].offset < buffer.offset + bytes; ++next) {
      buffer.offset = buffers[live[next]].offset + aligned(buffers[live[next]].bytes);
    }
    push_back(live, slot);
    for (std::size_t i = live.size() - 1; i > next; --i) std::swap(live[i], live[i - 1]);
    size.per_sample = (std::max)(size.per_sample, buffer.offset + bytes);
  }
  return size;
}

}  // namespace lamina::inline LAMINA_ISA::detail
