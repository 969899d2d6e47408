// A StreamState owns what a stream keeps between its steps: the caches of step_nodes.hpp, and the
// state of its recurrent layers. A step that fails changes nothing that a later one reads, because
// it writes to a cache only beyond the positions that have been counted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "lamina/generate/incremental/step_nodes.hpp"
#include "lamina/plan/executor.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns `count` elements of this type on the host, which all equal `value`.
LAMINA_LAZY Storage<Cpu> filled_with(double value, DType type, Index count) {
  Storage<Cpu> storage{to_size(count) * size_of(type)};
  const auto fill = [&]<class E>(E* elements) {
    std::fill_n(elements, count, static_cast<E>(value));
  };
  if (type == DType::f32) fill(storage.as<float>());
  if (type == DType::f64) fill(storage.as<double>());
  if (type == DType::i64) fill(storage.as<std::int64_t>());
  if (type == DType::i32) fill(storage.as<std::int32_t>());
  if (type == DType::u8) fill(storage.as<std::uint8_t>());
  return storage;
}

// A CacheMemory holds a run of consecutive positions of one value.
template <concepts::Device D>
class CacheMemory {
 public:
  // Makes room for `positions` positions of `bytes` each, besides the padding, and writes that. A
  // cache that `slides` drops the positions that no step will read again.
  void start(const Cache& cache, std::size_t bytes, Index positions, bool slides) {
    history_ = (std::max)(cache.history, Index{0});
    first_ = -history_;
    position_bytes_ = bytes;
    slides_ = slides && cache.history != Cache::all;
    memory_.reserve(room_for(positions));
    const Index count = history_ * static_cast<Index>(bytes / size_of(cache.type));
    // Only a padding that is not zero needs memory on the host, and that is kept for the next
    // start.
    if (cache.fill == 0) {
      Memory<D>::zero(memory_.data(), bytes_of(history_));
      return;
    }
    if (padding_.bytes() != bytes_of(history_))
      padding_ = filled_with(cache.fill, cache.type, count);
    transfer<D, Cpu>(memory_.data(), padding_.data(), padding_.bytes());
  }

  // Makes room for `count` positions after the first `size`. Returns where the step's view starts.
  void* extend(const Cache& cache, Index size, Index count) {
    const Index oldest = cache.history == Cache::all ? 0 : size - history_;
    if (bytes_of(size + count - first_) > memory_.bytes()) {
      const Index kept = slides_ ? oldest : first_;
      const std::byte* const from = memory_.data() + bytes_of(kept - first_);
      // The kept positions move to the front, or to new memory if they would overlap there.
      if (!slides_ || room_for(count) > memory_.bytes()) {
        Storage<D> larger{room_for(slides_ ? count : 2 * (size + count))};
        Memory<D>::copy(larger.data(), from, bytes_of(size - kept));
        memory_ = std::move(larger);
      } else {
        Memory<D>::copy(memory_.data(), from, bytes_of(size - kept));
      }
      first_ = kept;
    }
    return memory_.data() + bytes_of(oldest - first_);
  }

 private:
  std::size_t bytes_of(Index positions) const { return to_size(positions) * position_bytes_; }

  // A sliding cache has room for its history twice, so that a position is moved only once or twice.
  std::size_t room_for(Index positions) const {
    return bytes_of(positions + (slides_ ? 2 : 1) * history_);
  }

  Storage<D> memory_;
  Storage<Cpu> padding_;
  std::size_t position_bytes_ = 0;
  Index history_ = 0;
  // The memory starts with this position, which is negative while it starts with padding.
  Index first_ = 0;
  bool slides_ = false;
};

template <concepts::Device D>
class StreamState {
 public:
  // Returns the number of positions so far.
  Index size() const { return size_; }
  // Returns whether the state is more than the caches, so that `truncate` cannot restore it.
  bool is_recurrent() const { return carried_.bytes() > 0; }

  // Starts an empty sequence. The other arguments are as for `CacheMemory::start`.
  void start(const Plan& plan, std::span<const Cache> caches, const Sizes& sizes, Index positions,
             bool slides) {
    size_ = 0;
    std::size_t bytes = 0;
    for (const Slot slot : plan.carried) bytes += aligned(bytes_in(plan, slot));
    carried_.reserve(bytes);
    saved_.reserve(bytes);
    carried_.zero();
    if (caches_.size() < caches.size()) caches_ = vector_of<CacheMemory<D>>(caches.size());
    for (std::size_t i = 0; i < caches.size(); ++i) {
      const std::size_t each = to_size(caches[i].position_size.at(sizes)) * size_of(caches[i].type);
      caches_[i].start(caches[i], each, positions, slides);
    }
  }

  // Gives a prepared executor the memory for a step of `count` positions.
  void bind(Executor<D>& executor, const Plan& plan, std::span<const Cache> caches, Index count) {
    std::byte* next = carried_.data();
    for (const Slot slot : plan.carried) {
      executor.bind(slot, std::exchange(next, next + aligned(bytes_in(plan, slot))));
    }
    for (std::size_t i = 0; i < caches.size(); ++i) {
      executor.bind(plan.slot_of(caches[i].value), caches_[i].extend(caches[i], size_, count));
    }
  }

  void advance(Index count) { size_ += count; }
  // Goes back to an earlier position, but leaves any recurrent state as it is.
  void truncate(Index size) { size_ = size; }

  // These save the recurrent state before steps that may fail, and go back to it if one does.
  void save() { saved_ = carried_; }
  void restore() { carried_ = saved_; }
  void forget_recurrence() { carried_.zero(); }

 private:
  static std::size_t bytes_in(const Plan& plan, Slot slot) {
    return to_size(plan.buffers[slot].bytes.constant);
  }

  Index size_ = 0;
  Storage<D> carried_;
  Storage<D> saved_;
  std::vector<CacheMemory<D>> caches_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
