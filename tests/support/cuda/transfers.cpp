// Allocating, filling and copying device and pinned memory.
#include <cstring>
#include <functional>

#include "support/cuda/memory.hpp"
#include "support/cuda/streams.hpp"

using emulator::Counters;
using namespace emulator::detail;

namespace {

constexpr std::size_t default_capacity = std::size_t{8} << 30;

struct Capacities {
  std::map<int, std::size_t> bytes;
};

struct Pinned {
  std::map<const std::byte*, List<std::byte>, std::greater<>> blocks;
};

std::size_t& capacity() {
  return global<Capacities>().bytes.try_emplace(current_device(), default_capacity).first->second;
}

/// How many bytes of a pinned block start at `pointer`: none if the memory is pageable.
std::size_t pinned_bytes(const void* pointer) {
  const auto* address = static_cast<const std::byte*>(pointer);
  const auto& blocks = global<Pinned>().blocks;
  const auto found = blocks.lower_bound(address);
  if (found == blocks.end()) return 0;
  const std::byte* end = found->first + found->second.size();
  return address < end ? static_cast<std::size_t>(end - address) : 0;
}

/// One end of a copy.
struct Side {
  enum class Kind { device, pinned, pageable };

  const void* pointer;
  std::size_t bytes;
  Kind kind = Kind::pageable;

  Side(const void* first, std::size_t count) : pointer{first}, bytes{count} {
    if (is_device_address(first)) kind = Kind::device;
    if (pinned_bytes(first) > 0) kind = Kind::pinned;
  }

  bool on_device() const { return kind == Kind::device; }

  bool valid() const {
    if (on_device()) return device_of(pointer, bytes).has_value();
    return kind == Kind::pinned ? pinned_bytes(pointer) >= bytes : pointer != nullptr;
  }

  void use() const {
    if (on_device())
      reach(pointer, bytes);
    else if (!valid())
      fault("use after cudaFreeHost: %zu bytes at %p", bytes, pointer);
  }
};

std::size_t Counters::* counter_for(const Side& to, const Side& from) {
  if (to.on_device() && from.on_device()) return &Counters::device_copies;
  if (to.on_device())
    return from.kind == Side::Kind::pinned ? &Counters::pinned_uploads
                                           : &Counters::pageable_uploads;
  return to.kind == Side::Kind::pinned ? &Counters::pinned_downloads
                                       : &Counters::pageable_downloads;
}

Work copy_work(void* target, const Side& to, const Side& from, bool captured) {
  // A pageable source is staged before the call returns, but a graph keeps only its address. A
  // pageable target is written late, since the runtime only says that the call "might" wait.
  if (from.kind == Side::Kind::pageable && !captured) {
    return Work::from([=, staged = copy_bytes(from.pointer, from.bytes)] {
      to.use();
      std::memcpy(target, staged.data(), staged.size());
    });
  }
  return Work::from([=] {
    to.use();
    from.use();
    std::memcpy(target, from.pointer, from.bytes);
  });
}

}  // namespace

std::size_t emulator::detail::free_bytes() { return capacity() - bytes_in_use(current_device()); }

std::size_t emulator::set_free_memory(std::size_t bytes) {
  const auto guard = lock();
  run_everything();
  trim_pools();
  const std::size_t before = free_bytes();
  capacity() = bytes_in_use(current_device()) + bytes;
  return before;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call(__func__, [&] {
    if (free) *free = free_bytes();
    if (total) *total = capacity();
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return call(__func__, [&] {
    if (pointer == nullptr) return cudaErrorInvalidValue;
    if (const cudaError_t status = refuse_during_capture()) return status;
    if (bytes > free_bytes()) trim_pools();
    if (bytes > free_bytes()) return cudaErrorMemoryAllocation;
    *pointer = bytes == 0 ? nullptr : allocate_device(bytes);
    bytes_in_use(current_device()) += bytes;
    ++global<Counters>().device_allocations;
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* pointer) {
  return call(__func__, [&] {
    if (pointer == nullptr) return cudaSuccess;
    if (const cudaError_t status = refuse_during_capture()) return status;
    run_everything();  // the implicit synchronisation
    if (is_from_pool(pointer)) fault("cudaFree of memory from a pool is not emulated");
    const std::size_t bytes = size_of_allocation(pointer);
    const std::optional<int> device = device_of(pointer, 0);
    if (!device || !free_device(pointer)) return cudaErrorInvalidValue;
    bytes_in_use(*device) -= bytes;
    ++global<Counters>().device_frees;
    return cudaSuccess;
  });
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return call(__func__, [&] {
    if (pointer == nullptr) return cudaErrorInvalidValue;
    if (const cudaError_t status = refuse_during_capture()) return status;
    if (bytes > default_capacity) return cudaErrorMemoryAllocation;
    List<std::byte> block(bytes, std::byte{poison});
    std::byte* const first = block.data();
    if (bytes > 0) global<Pinned>().blocks.emplace(first, std::move(block));
    *pointer = first;
    ++global<Counters>().pinned_allocations;
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return call(__func__, [&] {
    if (pointer == nullptr) return cudaSuccess;
    if (const cudaError_t status = refuse_during_capture()) return status;
    // Unlike cudaFree, this is not documented to wait for the work that uses the memory.
    if (global<Pinned>().blocks.erase(static_cast<std::byte*>(pointer)) == 0)
      return cudaErrorInvalidValue;
    ++global<Counters>().pinned_frees;
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t handle) {
  return call(__func__, [&] {
    Stream* stream = find_stream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (bytes == 0) return cudaSuccess;
    if (!device_of(pointer, bytes)) return cudaErrorInvalidValue;
    const auto fill = [=] {
      reach(pointer, bytes);
      std::memset(pointer, value, bytes);
    };
    return submit(*stream, Work::from(fill), &Counters::launches);
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t handle) {
  return call(__func__, [&] {
    Stream* stream = find_stream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (kind > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
    if (kind == cudaMemcpyDefault || kind == cudaMemcpyHostToHost)
      fault("only copies of an explicit kind, to or from the device, are emulated");
    if (bytes == 0) return cudaSuccess;

    const Side to{target, bytes};
    const Side from{source, bytes};
    if (!to.valid() || !from.valid()) return cudaErrorInvalidValue;
    if (to.on_device() != (kind != cudaMemcpyDeviceToHost) ||
        from.on_device() != (kind != cudaMemcpyHostToDevice))
      fault("cudaMemcpyAsync: the pointers do not match the direction of the copy");
    const auto a = std::bit_cast<std::uintptr_t>(target);
    const auto b = std::bit_cast<std::uintptr_t>(source);
    if ((a < b ? b - a : a - b) < bytes)
      fault("cudaMemcpyAsync: the source and the target overlap");
    return submit(*stream, copy_work(target, to, from, stream->capture.has_value()),
                  counter_for(to, from));
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
