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
#include "lamina/core/sym_int.hpp"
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

  // The buffer has `rows` rows of `bytes` each.
  std::size_t bytes = 0;
  SymInt rows = SymInt::batch();
  // This is false for one of the model's inputs, and for an alias.
  bool in_arena = true;
  // A pinned buffer has a fixed size and shares its memory with no other, as a stream's state must.
  bool pinned = false;
  // An alias is the memory of this other buffer, with a gradient of its own. Traced code returns
  // its results as aliases, and `make_plan` finally replaces each with the buffer itself.
  Slot alias_of = no_slot;
  // The buffer is live from operation `first` to operation `last`, inclusive.
  std::size_t first = 0;
  std::size_t last = 0;
  std::size_t offset = 0;
  // If the operation that writes this buffer can work in place, these are inputs of that operation
  // whose memory the buffer may take over, provided that nothing reads them later.
  std::array<Slot, 2> replaces{};
  BufferGradient gradient{};

  SymInt size() const { return rows * static_cast<Index>(bytes); }

  // Returns the size in the units of `offset`, which are bytes, bytes for each sample, or bytes for
  // each pair of samples, according to the degree of `rows`.
  std::size_t footprint() const { return in_arena ? aligned(bytes * to_size(rows.at(1))) : 0; }
};

// The arena holds the buffers of fixed size first. The per-sample buffers follow, with their
// offsets and sizes multiplied by the batch size, so one plan serves batches of every size. Those
// that compare every sample with every other come last, and are multiplied by its square.
struct ArenaSize {
  std::size_t fixed = 0;
  std::size_t per_sample = 0;
  std::size_t per_pair = 0;

  std::size_t bytes(std::size_t batch) const {
    return fixed + (per_sample + per_pair * batch) * batch;
  }

  std::size_t offset_of(const ArenaBuffer& buffer, std::size_t batch) const {
    if (buffer.rows.degree() == 2) return fixed + (per_sample + buffer.offset * batch) * batch;
    return buffer.rows.degree() == 1 ? fixed + buffer.offset * batch : buffer.offset;
  }
};

// Tries to give the buffer in `slot` the memory of a live buffer that it may replace, and returns
// whether it did. That memory is the best choice, since it is in the cache already.
inline bool reuse_input_memory(Slot slot, std::vector<ArenaBuffer>& buffers,
                               std::vector<Slot>& live) {
  ArenaBuffer& buffer = buffers[slot];
  for (const Slot input : buffer.replaces) {
    if (buffers[input].last != buffer.first || buffers[input].size() != buffer.size()) continue;
    for (Slot& occupant : live) {
      if (occupant != input) continue;
      buffer.offset = buffers[input].offset;
      occupant = slot;
      return true;
    }
  }
  return false;
}

// Sets the offsets of the buffers whose numbers of rows have this degree, and returns the size of
// their part of the arena. The buffers must be in the order in which they are first written. A
// buffer that cannot be written in place takes the lowest gap between live buffers that is large
// enough.
LAMINA_ONE_COPY inline std::size_t assign_offsets(std::vector<ArenaBuffer>& buffers, int degree) {
  std::size_t size = 0;
  for (ArenaBuffer& buffer : buffers) {
    if (buffer.pinned && degree == 0)
      buffer.offset = std::exchange(size, size + buffer.footprint());
  }
  const std::size_t start = size;
  // The live buffers are kept sorted by offset.
  std::vector<Slot> live;
  for (Slot slot = 0; slot < buffers.size(); ++slot) {
    ArenaBuffer& buffer = buffers[slot];
    const std::size_t bytes = buffer.footprint();
    if (bytes == 0 || buffer.rows.degree() != degree || buffer.pinned) continue;
    buffer.offset = start;
    std::size_t kept = 0;
    for (const Slot other : live) {
      if (buffers[other].last >= buffer.first) live[kept++] = other;
    }
    while (live.size() > kept) live.pop_back();
    if (reuse_input_memory(slot, buffers, live)) continue;
    std::size_t next = 0;
    for (; next < live.size() && buffers[live[next]].offset < buffer.offset + bytes; ++next) {
      buffer.offset = buffers[live[next]].offset + buffers[live[next]].footprint();
    }
    push_back(live, slot);
    for (std::size_t i = live.size() - 1; i > next; --i) std::swap(live[i], live[i - 1]);
    size = (std::max)(size, buffer.offset + bytes);
  }
  return size;
}

}  // namespace lamina::inline LAMINA_ISA::detail
