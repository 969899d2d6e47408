// Runs the threads of a block-level kernel, which may meet at barriers.
#pragma once

#include <cstddef>

#include "support/cuda/launch.hpp"

namespace emulator::detail {

inline constexpr int max_threads = 1024;
/// This is nearly the limit of an H100, and a whole number of pages.
inline constexpr std::size_t max_shared_bytes = std::size_t{224} << 10;

/// Runs one block after another, between two barriers one warp after another, and between two
/// shuffles one thread after another. All go from the last to the first if `backwards`.
void run_blocks(Grid grid, const void* kernel, RunThread run, bool backwards);

}  // namespace emulator::detail
