// The arena is the one allocation that holds all the activations and temporary gradients of a pass.
// The planner says how large each buffer is and when it is live. An ArenaLayout then gives each one
// an offset, whenever a batch of another size arrives.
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
  SymInt bytes{};
  SymInt rows = SymInt::batch();
  // This is false for an alias, and for memory that the caller binds, such as an input.
  bool in_arena = true;
  // A pinned buffer shares its memory with no other.
  bool pinned = false;
  // An alias is the memory of this other buffer, with a gradient of its own. Traced code returns
  // its results as aliases, and `make_plan` finally replaces each with the buffer itself.
  Slot alias_of = no_slot;
  // The buffer is live from operation `first` to operation `last`, inclusive.
  std::size_t first = 0;
  std::size_t last = 0;
  // If the operation that writes this buffer can work in place, these are inputs of that operation
  // whose memory the buffer may take over, provided that nothing reads them later.
  std::array<Slot, 2> replaces{};
  BufferGradient gradient{};

  SymInt size() const { return rows * bytes; }

  // Returns the room that the buffer takes in the arena.
  LAMINA_NOINLINE std::size_t footprint(const Sizes& sizes) const {
    return in_arena ? aligned(to_size((std::max)(Index{0}, rows.at(sizes) * bytes.at(sizes)))) : 0;
  }
};

// An ArenaLayout has the place of each of a plan's buffers. It allocates only for a plan with more
// buffers than any before.
class ArenaLayout {
 public:
  // Gives each buffer an offset, and returns the arena's size. The buffers must be in the order in
  // which they are first written. One that cannot be written in place takes the lowest gap between
  // live buffers that is large enough.
  LAMINA_ONE_COPY std::size_t arrange(const std::vector<ArenaBuffer>& buffers, const Sizes& sizes) {
    if (places_.size() < buffers.size()) places_ = vector_of<Place>(buffers.size());
    std::size_t size = 0;
    for (Slot slot = 0; slot < buffers.size(); ++slot) {
      places_[slot].bytes = buffers[slot].footprint(sizes);
      if (buffers[slot].pinned) places_[slot].offset = std::exchange(size, size + bytes_of(slot));
    }
    const std::size_t start = size;
    places_[no_slot].next_live = no_slot;
    for (Slot slot = 0; slot < buffers.size(); ++slot) {
      if (bytes_of(slot) == 0 || buffers[slot].pinned) continue;
      if (!reuse_input_memory(buffers, slot)) take_lowest_gap(buffers, slot, start);
      size = (std::max)(size, offset_of(slot) + bytes_of(slot));
    }
    return size;
  }

  // Returns whether the same buffers fit in their present places with other sizes.
  LAMINA_ONE_COPY bool has_room(const std::vector<ArenaBuffer>& buffers, const Sizes& sizes) const {
    for (Slot slot = 0; slot < buffers.size(); ++slot) {
      if (buffers[slot].footprint(sizes) > bytes_of(slot)) return false;
    }
    return true;
  }

  std::size_t offset_of(Slot slot) const { return places_[slot].offset; }
  std::size_t bytes_of(Slot slot) const { return places_[slot].bytes; }

 private:
  struct Place {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    // The live buffers form a list in the order of their offsets, which starts at `no_slot`.
    Slot next_live = no_slot;
  };

  // Tries to give a buffer the memory of a live one that it may replace, and returns whether it
  // did. That memory is the best choice, since it is in the cache already.
  bool reuse_input_memory(const std::vector<ArenaBuffer>& buffers, Slot slot) {
    for (const Slot input : buffers[slot].replaces) {
      if (input == no_slot || buffers[input].last != buffers[slot].first) continue;
      if (bytes_of(input) != bytes_of(slot)) continue;
      Slot* link = &places_[no_slot].next_live;
      while (*link != no_slot && *link != input) link = &places_[*link].next_live;
      if (*link == no_slot) continue;
      places_[slot] = places_[input];
      *link = slot;
      return true;
    }
    return false;
  }

  // The buffers that have died are dropped from the list as they are met.
  void take_lowest_gap(const std::vector<ArenaBuffer>& buffers, Slot slot, std::size_t start) {
    Place& place = places_[slot];
    place.offset = start;
    Slot* link = &places_[no_slot].next_live;
    while (*link != no_slot) {
      Place& other = places_[*link];
      if (buffers[*link].last < buffers[slot].first) {
        *link = other.next_live;
      } else if (other.offset < place.offset + place.bytes) {
        place.offset = other.offset + other.bytes;
        link = &other.next_live;
      } else {
        break;
      }
    }
    place.next_live = std::exchange(*link, slot);
  }

  std::vector<Place> places_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
