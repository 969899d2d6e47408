// Starts NCCL among the ranks of an `MpiWorld`, and queues its all-reduces on a stream of their
// own, so that they overlap the work on the main stream.
//
// An error of NCCL leaves the other ranks waiting, so it aborts the job. ncclCommAbort is not
// called first, because it blocks for as long as any CUDA graph holds one of the communicator's
// operations.
#pragma once

#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lamina/backend/cuda/timeline.hpp"
#include "lamina/distributed/mpi/mpi_link.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

// One communicator serves all the trainers of a world, since starting one can take seconds.
class NcclCommunicator final : public ChannelAttachment {
 public:
  // Returns the channel's communicator, and starts it at the first call. It returns null if two
  // ranks share a GPU, which NCCL does not allow. All ranks must call it.
  static std::shared_ptr<NcclCommunicator> of(Channel& channel) {
    if (channel.attachment == nullptr && !has_shared_gpu(channel)) {
      channel.attachment = std::make_shared<NcclCommunicator>(channel);
    }
    return std::static_pointer_cast<NcclCommunicator>(channel.attachment);
  }

  explicit NcclCommunicator(Channel& channel) {
    const cuda::RuntimeLock runtime;
    cuda::check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
    ncclUniqueId id{};
    if (channel.rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    channel.broadcast(bytes_of(id));
    check(ncclCommInitRank(&communicator_, channel.size(), id, channel.rank()), "ncclCommInitRank");
  }

  // ncclCommDestroy waits for the host's other ranks, and for every graph that uses the
  // communicator to be destroyed. So it is not called in the destructor.
  void close() override {
    cuda::release_when_idle([this] {
      ncclCommDestroy(communicator_);
      cudaStreamDestroy(stream_);
    });
  }

  // Queues an all-reduce in place, which starts after the work that has been queued so far. Later
  // work does not wait for it until `join` is called. `std::uint16_t` stands for bfloat16.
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

  // Waits for all the work that has been joined, unless it is being captured. It polls, because a
  // blocking wait would miss NCCL's errors and the channel's timeout, and would stall the messages
  // of MPI that other ranks may still need.
  void wait(Channel& channel) {
    const cuda::RuntimeLock runtime;
    if (runtime->is_capturing()) return;
    done_.record();
    channel.poll_until([&](int* done) {
      *done = done_.has_happened() ? 1 : 0;
      ncclResult_t status = ncclSuccess;
      check(ncclCommGetAsyncError(communicator_, &status), "ncclCommGetAsyncError");
      check(status, "an all-reduce");
    });
  }

 private:
  static ncclDataType_t type_of(const float* /*values*/) { return ncclFloat32; }
  static ncclDataType_t type_of(const double* /*values*/) { return ncclFloat64; }
  static ncclDataType_t type_of(const std::uint16_t* /*values*/) { return ncclBfloat16; }

  void check(ncclResult_t status, std::string_view call) const {
    if (status == ncclSuccess) return;
    Channel::abort_job(text("NCCL failed in ", call, ": ", ncclGetErrorString(status), ". ",
                            ncclGetLastError(communicator_),
                            "\nTo train without NCCL, set MpiAverageOptions::nccl to false"));
  }

  // GPUs are compared by their PCI addresses, because each rank may have its own
  // CUDA_VISIBLE_DEVICES.
  static bool has_shared_gpu(Channel& channel) {
    using Address = std::array<char, 32>;
    constexpr int length = sizeof(Address);
    Address mine{};
    const cuda::RuntimeLock runtime;
    cuda::check(cudaDeviceGetPCIBusId(mine.data(), length, runtime->device),
                "cudaDeviceGetPCIBusId");
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(channel.side_communicator(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int ranks = 0;
    MPI_Comm_size(host, &ranks);
    std::vector<Address> all(to_size(ranks));
    MPI_Allgather(mine.data(), length, MPI_CHAR, all.data(), length, MPI_CHAR, host);
    MPI_Comm_free(&host);
    int shared = std::count(all.begin(), all.end(), mine) > 1 ? 1 : 0;
    channel.all_reduce(std::span{&shared, 1}, MPI_MAX);
    return shared != 0;
  }

  ncclComm_t communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cuda::Event ready_;
  cuda::Event done_;
  // This is true if an all-reduce has been queued since the last `join`.
  bool is_forked_ = false;
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
