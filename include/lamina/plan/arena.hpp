// The planner's last stage: gives each buffer a place, which buffers that are never alive together
// may share.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "lamina/core/device.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct Buffer {
  static constexpr std::size_t forever = (std::numeric_limits<std::size_t>::max)();

  std::size_t bytes = 0;  // 0 if the memory is not the arena's
  bool per_sample = true;
  std::size_t first = 0;  // the operations that it must last through
  std::size_t last = 0;
  std::size_t offset = 0;
  // Buffers that its first operation reads and may write over, if nothing reads them later.
  std::array<std::size_t, 2> replaces{};
};

// The arena holds the fixed buffers and then the others, whose offsets and sizes are multiplied by
// the batch size. So one plan serves every batch.
struct ArenaSize {
  std::size_t fixed = 0;
  std::size_t per_sample = 0;

  std::size_t bytes(std::size_t batch) const { return fixed + per_sample * batch; }

  std::size_t offset_of(const Buffer& buffer, std::size_t batch) const {
    return buffer.per_sample ? fixed + buffer.offset * batch : buffer.offset;
  }
};

// Gives `buffer` the place of one that it replaces, if there is one. That is in the cache already.
inline bool inherit(Buffer& buffer, const std::vector<Buffer>& buffers,
                    std::vector<const Buffer*>& alive) {
  for (const std::size_t slot : buffer.replaces) {
    const Buffer& old = buffers[slot];
    if (old.last != buffer.first || old.bytes != buffer.bytes) continue;
    for (const Buffer*& holder : alive) {
      if (holder != &old) continue;
      buffer.offset = old.offset;
      holder = &buffer;
      return true;
    }
  }
  return false;
}

// Any other buffer, in the order that they are first written, takes the lowest gap that holds it.
inline ArenaSize place(std::vector<Buffer>& buffers) {
  ArenaSize size;
  std::vector<const Buffer*> alive;  // by offset
  for (Buffer& buffer : buffers) {
    const std::size_t bytes = aligned(buffer.bytes);
    if (bytes == 0) continue;
    if (!buffer.per_sample) {
      buffer.offset = size.fixed;
      size.fixed += bytes;
      continue;
    }
    std::size_t kept = 0;
    for (const Buffer* other : alive) {
      if (other->last >= buffer.first) alive[kept++] = other;
    }
    alive.resize(kept);
    if (inherit(buffer, buffers, alive)) continue;
    std::size_t next = 0;
    for (; next < alive.size() && alive[next]->offset < buffer.offset + bytes; ++next) {
      buffer.offset = alive[next]->offset + aligned(alive[next]->bytes);
    }
    alive.push_back(&buffer);
    for (std::size_t i = alive.size() - 1; i > next; --i) std::swap(alive[i], alive[i - 1]);
    size.per_sample = (std::max)(size.per_sample, buffer.offset + bytes);
  }
  return size;
}

}  // namespace lamina::inline LAMINA_ISA::detail
