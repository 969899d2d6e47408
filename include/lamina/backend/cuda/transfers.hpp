// Copies and zeroes device memory with kernels. Between two kernels, a cudaMemcpyAsync or a
// cudaMemsetAsync costs several microseconds more than a third kernel does, and one kernel can do
// many such transfers at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lamina/backend/cuda/indexing.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Divides the blocks of one launch among at most `Most` consecutive parts of its work.
template <int Most>
class BlockTable {
 public:
  struct Place {
    int part;
    // This is the number of the block within its part.
    int block;
  };

  int parts() const { return parts_; }
  Index blocks() const { return starts_[parts_]; }
  bool is_full() const { return parts_ == Most; }

  // Adds a part, and returns its number.
  int add(Index count) {
    if (blocks() + count > max_blocks) fail("a kernel cannot have ", blocks() + count, " blocks");
    starts_[parts_ + 1] = static_cast<int>(blocks() + count);
    return parts_++;
  }

  LAMINA_DEVICE Place find(Index block) const {
    int low = 0;
    for (int high = parts_; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (starts_[middle] <= block) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return {low, static_cast<int>(block) - starts_[low]};
  }

 private:
  int parts_ = 0;
  int starts_[std::size_t{Most} + 1] = {};
};

// A kernel that copies bytes, or writes zeros if `from` is null. The two ranges must not overlap.
struct Transfer {
  static constexpr int block_bytes = 2 * block_threads * static_cast<int>(widest_access);

  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  Index bytes = 0;

  Index blocks() const { return divide_up(bytes, block_bytes); }

  LAMINA_DEVICE void operator()(Index block, int thread, void* /*shared*/) const {
    const Index first = block * block_bytes;
    const int count = bytes - first < block_bytes ? static_cast<int>(bytes - first) : block_bytes;
    const auto bits = reinterpret_cast<std::uintptr_t>(to) |
                      reinterpret_cast<std::uintptr_t>(from) | static_cast<unsigned>(count);
    if (bits % widest_access == 0) {
      move<std::uint32_t, 4>(first, count, thread);
    } else if (bits % sizeof(std::uint32_t) == 0) {
      move<std::uint32_t, 1>(first, count, thread);
    } else {
      move<std::uint8_t, 1>(first, count, thread);
    }
  }

  // Each thread loads two packs before it stores either.
  template <class T, int N>
  LAMINA_DEVICE void move(Index first, int count, int thread) const {
    constexpr int size = sizeof(Pack<T, N>);
    constexpr int apart = block_threads * size;
    LAMINA_DEVICE_LOOP
    for (int at = thread * size; at < count; at += 2 * apart) {
      const bool both = at + apart < count;
      Pack<T, N> one{};
      Pack<T, N> other{};
      if (from != nullptr) {
        one = Pack<T, N>::load(reinterpret_cast<const T*>(from + first + at));
        if (both) other = Pack<T, N>::load(reinterpret_cast<const T*>(from + first + at + apart));
      }
      one.store(reinterpret_cast<T*>(to + first + at));
      if (both) other.store(reinterpret_cast<T*>(to + first + at + apart));
    }
  }

  static void launch(void* target, const void* source, std::size_t size) {
    const Transfer kernel{static_cast<std::byte*>(target), static_cast<const std::byte*>(source),
                          static_cast<Index>(size)};
    for_each_block(kernel.blocks(), 0, kernel);
  }
};

// A kernel that runs several transfers, and whose first block also stores a message. The message is
// a few bytes from the host, which travel among the kernel's arguments.
struct ManyTransfers {
  static constexpr int most = 24;
  static constexpr std::size_t most_words = 272;
  // The emulator must not look for pointers in the message, since it may hold padding.
  static constexpr bool has_raw_bytes = true;

  BlockTable<most> table{};
  Transfer transfers[most] = {};
  std::uint32_t* message_target = nullptr;
  int words = 0;
  std::uint32_t message[most_words] = {};

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    if (block == 0) {
      for (int i = thread; i < words; i += block_threads) message_target[i] = message[i];
    } else {
      const auto place = table.find(block - 1);
      const Transfer transfer = transfers[place.part];
      transfer(place.block, thread, shared);
    }
  }
};

// Collects transfers that do not depend on each other, and queues them in as few kernels as it can.
// They may not all have been queued until `launch` is called.
class Transfers {
 public:
  void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes == 0) return;
    if (kernel_.table.is_full()) launch();
    const Transfer transfer{static_cast<std::byte*>(to), static_cast<const std::byte*>(from),
                            static_cast<Index>(bytes)};
    kernel_.transfers[kernel_.table.add(transfer.blocks())] = transfer;
  }

  void zero(void* to, std::size_t bytes) { copy(to, nullptr, bytes); }

  // Reads host memory at once. `to` and `bytes` must be multiples of 4.
  void send(void* to, const void* host, std::size_t bytes) {
    constexpr std::size_t word = sizeof(std::uint32_t);
    for (std::size_t done = 0; done < bytes; done += sizeof kernel_.message) {
      if (kernel_.words > 0) launch();
      const std::size_t count = (std::min)(bytes - done, sizeof kernel_.message);
      std::memcpy(kernel_.message, static_cast<const std::byte*>(host) + done, count);
      kernel_.message_target = static_cast<std::uint32_t*>(to) + done / word;
      kernel_.words = static_cast<int>(count / word);
    }
  }

  void launch() {
    for_each_block(1 + kernel_.table.blocks(), 0, kernel_);
    kernel_.table = {};
    kernel_.words = 0;
  }

 private:
  ManyTransfers kernel_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
