// Defines the functions of NCCL that Lamina calls. nccl.hpp describes this mock.
#include "support/cuda/mpi/nccl.hpp"

#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "support/cuda/memory.hpp"
#include "support/cuda/streams.hpp"

using namespace emulator::detail;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  MPI_Comm ranks = MPI_COMM_NULL;
  int device = 0;
  // Every operation that is queued, or is in a graph, holds a copy of this.
  std::shared_ptr<int> users = std::make_shared<int>();
  long finished = 0;
  // This is the count of launches at the last call, or 0 if the host has waited since.
  std::size_t launches = 0;
};

namespace {

bool network_is_broken = false;

bool is_same_on_all_ranks(const auto& mine, MPI_Comm ranks) {
  auto first = mine;
  MPI_Bcast(&first, sizeof(first), MPI_BYTE, 0, ranks);
  return std::memcmp(&first, &mine, sizeof(first)) == 0;
}

std::size_t width_of(ncclDataType_t type) {
  if (type == ncclBfloat16) return 2;
  if (type != ncclFloat32 && type != ncclFloat64) fault("NCCL's type %d is not emulated", type);
  return type == ncclFloat32 ? 4 : 8;
}

void add_bfloats(std::uint16_t* values, int count, MPI_Comm ranks) {
  std::vector<float> sums(static_cast<std::size_t>(count));
  std::transform(values, values + count, sums.begin(), [](std::uint16_t bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16U);
  });
  MPI_Allreduce(MPI_IN_PLACE, sums.data(), count, MPI_FLOAT, MPI_SUM, ranks);
  std::transform(sums.begin(), sums.end(), values, [](float sum) {
    return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(sum) + 0x8000U) >> 16U);
  });
}

struct AllReduce {
  ncclComm* communicator;
  std::shared_ptr<int> user;
  void* values;
  int count;
  ncclDataType_t type;
  // This identifies the capture by how many operations had run before it, and is -1 without one.
  long capture;

  void operator()() const {
    MPI_Comm ranks = communicator->ranks;
    if (!is_same_on_all_ranks(std::array<long, 2>{count, type}, ranks)) {
      fault("the ranks called ncclAllReduce with different counts or types");
    }
    if (!is_same_on_all_ranks(capture, ranks)) {
      fault("the ranks must capture an all-reduce together, and replay the graphs of that capture");
    }
    const std::size_t bytes = static_cast<std::size_t>(count) * width_of(type);
    reach(values, bytes);
    // Shared-memory transports may read from another process, which the emulator would not notice.
    List<std::byte> host = copy_bytes(values, bytes);
    if (type == ncclBfloat16) {
      add_bfloats(reinterpret_cast<std::uint16_t*>(host.data()), count, ranks);
    } else {
      MPI_Allreduce(MPI_IN_PLACE, host.data(), count, type == ncclFloat32 ? MPI_FLOAT : MPI_DOUBLE,
                    MPI_SUM, ranks);
    }
    std::memcpy(values, host.data(), bytes);
    ++communicator->finished;
    communicator->launches = 0;
    ++(capture < 0 ? emulator::nccl::counters().direct : emulator::nccl::counters().replayed);
  }
};

}  // namespace

emulator::nccl::Counters& emulator::nccl::counters() { return global<Counters>(); }

void emulator::nccl::break_network() { network_is_broken = true; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  for (char& byte : id->internal) byte = static_cast<char>(random());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  auto* communicator = new ncclComm;
  if (cudaGetDevice(&communicator->device) != cudaSuccess) return ncclUnhandledCudaError;
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &communicator->ranks);
  int ranks = 0;
  MPI_Comm_size(communicator->ranks, &ranks);
  if (size != ranks || !is_same_on_all_ranks(id, communicator->ranks)) {
    fault("all ranks must pass ncclCommInitRank the same size and identifier");
  }
  std::vector<int> devices(static_cast<std::size_t>(size));
  MPI_Allgather(&communicator->device, 1, MPI_INT, devices.data(), 1, MPI_INT, communicator->ranks);
  if (std::count(devices.begin(), devices.end(), communicator->device) > 1) {
    fault("two ranks of an NCCL communicator share a GPU");
  }
  ++emulator::nccl::counters().communicators;
  *made = communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (int device = 0; cudaGetDevice(&device) != cudaSuccess) {
    fault("ncclCommDestroy was called after CUDA had shut down");
  }
  if (communicator->users.use_count() > 1) {
    fault("ncclCommDestroy would wait for ever for a graph that uses the communicator");
  }
  MPI_Barrier(communicator->ranks);
  MPI_Comm_free(&communicator->ranks);
  delete communicator;
  --emulator::nccl::counters().communicators;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* terms, void* sums, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t handle) {
  if (terms != sums || operation != ncclSum) fault("only sums in place are emulated");
  const cudaError_t status = call(__func__, [&] {
    Stream* stream = find_stream(handle);
    if (stream == nullptr || stream->device != communicator->device ||
        device_of(sums, count * width_of(type)) != communicator->device) {
      fault("ncclAllReduce needs a stream and memory of the communicator's GPU");
    }
    const std::size_t launches = global<emulator::Counters>().launches;
    std::size_t& most = emulator::nccl::counters().most_launches_between;
    if (communicator->launches > 0) most = std::max(most, launches - communicator->launches);
    communicator->launches = launches;
    return submit(*stream, Work::from(AllReduce{communicator, communicator->users, sums,
                                                static_cast<int>(count), type,
                                                stream->capture ? communicator->finished : -1}));
  });
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*communicator*/, ncclResult_t* error) {
  *error = network_is_broken ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclRemoteError ? "remote process exited or there was a network error" : "error";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return ""; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
