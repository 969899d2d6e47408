// Implements `Nccl`, whose members are described in backend/timeline.hpp. Its all-reduces run on a
// stream of their own, so that they overlap the work on the main stream.
#pragma once

#include <nccl.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "lamina/backend/cuda/timeline.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <>
class Nccl<Cuda> {
 public:
  using Id = ncclUniqueId;
  using Address = std::array<char, 32>;

  static Id make_id() {
    Id id{};
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return id;
  }

  // This is the PCI address, because each process may have its own CUDA_VISIBLE_DEVICES.
  static Address address() {
    Address result{};
    const cuda::RuntimeLock runtime;
    cuda::check(cudaDeviceGetPCIBusId(result.data(), sizeof(Address), runtime->device),
                "cudaDeviceGetPCIBusId");
    return result;
  }

  void start(const Id& id, int rank, int size) {
    const cuda::RuntimeLock runtime;
    cuda::check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
    check(ncclCommInitRank(&communicator_, size, id, rank), "ncclCommInitRank");
  }

  void close() {
    cuda::release_when_idle([this] {
      ncclCommDestroy(communicator_);
      cudaStreamDestroy(stream_);
    });
  }

  template <class T>
  void all_reduce(T* values, Index count) {
    const cuda::RuntimeLock runtime;
    ready_.record();
    ready_.make_stream_wait(stream_);
    check(ncclAllReduce(values, values, to_size(count), type_of(values), ncclSum, communicator_,
                        stream_),
          "ncclAllReduce");
    is_forked_ = true;
  }

  void join() {
    if (!std::exchange(is_forked_, false)) return;
    const cuda::RuntimeLock runtime;
    done_.record_on(stream_);
    done_.make_stream_wait(runtime->stream);
  }

  void wait(const auto& poll_until) {
    const cuda::RuntimeLock runtime;
    if (runtime->is_capturing()) return;
    done_.record();
    poll_until([this] {
      ncclResult_t status = ncclSuccess;
      check(ncclCommGetAsyncError(communicator_, &status), "ncclCommGetAsyncError");
      check(status, "an all-reduce");
      return done_.has_happened();
    });
  }

 private:
  static ncclDataType_t type_of(const float* /*values*/) { return ncclFloat32; }
  static ncclDataType_t type_of(const double* /*values*/) { return ncclFloat64; }
  static ncclDataType_t type_of(const std::uint16_t* /*values*/) { return ncclBfloat16; }

  // ncclGetLastError does not read its argument.
  static void check(ncclResult_t status, std::string_view call) {
    if (status == ncclSuccess) return;
    fail("NCCL failed in ", call, ": ", ncclGetErrorString(status), ". ", ncclGetLastError(nullptr),
         "\nTo train without NCCL, set MpiAverageOptions::nccl to false");
  }

  ncclComm_t communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cuda::Event ready_;
  cuda::Event done_;
  // This is true if an all-reduce has been queued since the last `join`.
  bool is_forked_ = false;
};

}  // namespace lamina::inline LAMINA_ISA::detail
