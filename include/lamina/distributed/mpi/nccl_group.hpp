// Starts NCCL among the ranks of an `MpiWorld`, and ends the job if it fails.
//
// After an error of NCCL the other ranks would wait for ever, so the job is aborted. ncclCommAbort
// is not called first, because it blocks for as long as any CUDA graph holds one of its operations.
#pragma once

#include <algorithm>
#include <concepts>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "lamina/distributed/mpi/mpi_link.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

[[noreturn]] inline void abort_with(const Channel& channel, const std::exception_ptr& error) {
  Channel::abort_job(
      text("rank ", channel.rank(),
           " failed while the others were waiting for its GPU: ", message_of(error)));
}

// Runs `work`, and aborts the job if it throws.
void or_abort(const Channel& channel, const std::invocable auto& work) {
  try {
    work();
  } catch (...) {
    abort_with(channel, std::current_exception());
  }
}

// One group serves all the trainers of a world, since starting NCCL can take seconds.
template <HasNccl D>
class NcclGroup final : public ChannelAttachment {
 public:
  // Returns the channel's group, and starts it at the first call. It returns null if two ranks
  // share a GPU, which NCCL does not allow. All ranks must call it.
  static std::shared_ptr<NcclGroup> of(Channel& channel) {
    or_abort(channel, [&] {
      if (channel.attachment != nullptr || has_shared_gpu(channel)) return;
      channel.attachment = std::make_shared<NcclGroup>(channel);
    });
    return std::static_pointer_cast<NcclGroup>(channel.attachment);
  }

  explicit NcclGroup(Channel& channel) {
    typename Nccl<D>::Id id{};
    if (channel.rank() == 0) id = Nccl<D>::make_id();
    channel.broadcast(bytes_of(id));
    nccl.start(id, channel.rank(), channel.size());
  }

  void close() override { nccl.close(); }

  Nccl<D> nccl;

 private:
  static bool has_shared_gpu(Channel& channel) {
    const auto mine = Nccl<D>::address();
    constexpr int length = sizeof(mine);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(channel.side_communicator(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int ranks = 0;
    MPI_Comm_size(host, &ranks);
    std::vector<typename Nccl<D>::Address> all(to_size(ranks));
    MPI_Allgather(&mine, length, MPI_BYTE, all.data(), length, MPI_BYTE, host);
    MPI_Comm_free(&host);
    int shared = std::count(all.begin(), all.end(), mine) > 1 ? 1 : 0;
    channel.all_reduce(std::span{&shared, 1}, MPI_MAX);
    return shared != 0;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
