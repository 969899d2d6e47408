// What tests can see and change in the mock of NCCL.
//
// The mock runs each all-reduce as work of the CUDA emulator, over MPI_COMM_WORLD. It prints "CUDA
// emulator: ..." and aborts if a rule of NCCL's manual is broken, where the real one might hang.
#pragma once

#include <cstddef>

namespace emulator::nccl {

struct Counters {
  std::size_t communicators = 0;
  /// These count the all-reduces that have run, from outside a graph and from inside one.
  std::size_t direct = 0;
  std::size_t replayed = 0;
  /// This is the most kernels that were launched between two all-reduces of one step.
  std::size_t most_launches_between = 0;
};

Counters& counters();

/// Makes ncclCommGetAsyncError report a lost connection from now on.
void break_network();

}  // namespace emulator::nccl
