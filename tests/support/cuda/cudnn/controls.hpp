// What tests can see and change in the emulated part of cuDNN.
//
// Only the calls that need a driver are emulated. Descriptors belong to the real library, which
// must come after the emulator on the linker's command line. emulator::fail_call() counts these
// calls too, and makes one return CUDNN_STATUS_EXECUTION_FAILED.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstddef>

namespace emulator::cudnn {

enum Pass { forward, backward_data, backward_filter };

/// How the library treats one pass, and what it has been asked. The heuristics rank first the
/// algorithms that are not deterministic or that use a transform, and report sizes that are too
/// small and a math type that rounds.
struct Behaviour {
  cudnnStatus_t ranking = CUDNN_STATUS_SUCCESS;    ///< what the heuristics return
  cudnnStatus_t entries = CUDNN_STATUS_SUCCESS;    ///< the status that they give each algorithm
  cudnnStatus_t measuring = CUDNN_STATUS_SUCCESS;  ///< what asking for a workspace's size returns
  cudnnStatus_t running = CUDNN_STATUS_SUCCESS;    ///< what the pass itself returns
  std::size_t workspace_bytes = 4096;  ///< of every algorithm but the forward pass's number 0

  std::size_t rankings = 0;
  std::size_t calls = 0;  ///< queued or captured
  int last_algorithm = -1;
};

/// Indexed by Pass. Use it only while no other thread calls cuDNN.
std::array<Behaviour, 3>& passes();

}  // namespace emulator::cudnn
