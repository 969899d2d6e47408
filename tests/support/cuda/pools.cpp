// Stream-ordered allocation. An allocation and a free are work in a stream: the memory exists only
// between the two, and no address is used twice, so work that is out of order with either aborts.
#include <algorithm>
#include <cstdint>
#include <map>

#include "support/cuda/memory.hpp"
#include "support/cuda/streams.hpp"

using namespace emulator::detail;

namespace {

struct Pool {
  int device;
  // The pool holds `reserved` bytes of the device, of which `used` are allocated and not yet freed.
  std::size_t reserved = 0;
  std::size_t used = 0;
  // These bytes have been freed at a point that their stream has not reached.
  std::size_t pending = 0;
  // Without a release threshold, a pool keeps no free memory once the frees have run.
  bool keeps_memory = false;

  void trim() {
    const std::size_t kept = (std::min)(reserved, used + pending);
    bytes_in_use(device) -= reserved - kept;
    reserved = kept;
  }
};

struct Pools {
  Handles<cudaMemPool_t, Pool> handles;
  List<Pool*> all;
  // This has the allocations for which cudaFreeAsync has not been called.
  std::map<void*, Pool*, std::less<>, Uncounted<std::pair<void* const, Pool*>>> owners;
};

// A pool reuses memory whose free is pending, but cannot join it to new memory.
bool make_room(Pool& pool, std::size_t bytes) {
  if (bytes <= pool.reserved - pool.used) return true;
  const std::size_t growth = bytes - (pool.reserved - pool.used);
  if ((pool.pending > 0 ? bytes : growth) > free_bytes()) return false;
  pool.reserved += growth;
  bytes_in_use(pool.device) += growth;
  ++global<emulator::Counters>().device_allocations;
  return true;
}

Stream* stream_outside_capture(cudaStream_t handle) {
  Stream* stream = find_stream(handle);
  if (stream != nullptr && stream->capture) fault("the memory nodes of a graph are not emulated");
  return stream;
}

}  // namespace

void emulator::detail::trim_pools() {
  for (Pool* pool : global<Pools>().all) pool->trim();
}

bool emulator::detail::is_from_pool(void* pointer) {
  return global<Pools>().owners.contains(pointer);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMemPoolCreate(cudaMemPool_t* handle, const cudaMemPoolProps* properties) {
  return call(__func__, [&] {
    if (handle == nullptr || properties == nullptr ||
        properties->allocType != cudaMemAllocationTypePinned ||
        properties->location.type != cudaMemLocationTypeDevice)
      return cudaErrorInvalidValue;
    if (properties->location.id != current_device())
      fault("a pool on another device than the current one is not emulated");
    auto& pools = global<Pools>();
    *handle = pools.handles.add({current_device()});
    pools.all.push_back(pools.handles.find(*handle));
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return call(__func__, [&] {
    Pool* pool = global<Pools>().handles.find(handle);
    if (pool == nullptr || value == nullptr) return cudaErrorInvalidValue;
    if (attribute != cudaMemPoolAttrReleaseThreshold || ~*static_cast<std::uint64_t*>(value) != 0)
      fault("only a release threshold without a limit is emulated");
    pool->keeps_memory = true;
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t handle, std::size_t kept) {
  return call(__func__, [&] {
    Pool* pool = global<Pools>().handles.find(handle);
    if (pool == nullptr) return cudaErrorInvalidValue;
    if (kept != 0) fault("only trimming a pool to nothing is emulated");
    pool->trim();
    return cudaSuccess;
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t handle,
                                    cudaStream_t stream_handle) {
  return call(__func__, [&] {
    Pool* pool = global<Pools>().handles.find(handle);
    Stream* stream = stream_outside_capture(stream_handle);
    if (pointer == nullptr || pool == nullptr) return cudaErrorInvalidValue;
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (const cudaError_t status = refuse_during_capture()) return status;
    *pointer = nullptr;
    if (bytes == 0) return cudaSuccess;
    if (!make_room(*pool, bytes)) return cudaErrorMemoryAllocation;
    void* const memory = *pointer = reserve_device(bytes);
    pool->used += bytes;
    global<Pools>().owners.emplace(memory, pool);
    return submit(*stream, Work::from([memory] { commit_device(memory); }),
                  &emulator::Counters::pool_allocations);
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    Stream* stream = stream_outside_capture(stream_handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (pointer == nullptr) return cudaSuccess;
    if (const cudaError_t status = refuse_during_capture()) return status;
    const auto owner = global<Pools>().owners.extract(pointer);
    if (owner.empty()) return cudaErrorInvalidValue;
    Pool* const pool = owner.mapped();
    const std::size_t bytes = size_of_allocation(pointer);
    pool->used -= bytes;
    pool->pending += bytes;
    const auto release = [=] {
      reach(pointer);
      free_device(pointer);
      pool->pending -= bytes;
      if (!pool->keeps_memory) pool->trim();
    };
    return submit(*stream, Work::from(release), &emulator::Counters::pool_frees);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
