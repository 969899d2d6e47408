// Includes Eigen with the settings that Lamina needs. No other header includes Eigen directly.
#pragma once

#include "lamina/core/platform/compiler.hpp"

// Under nvcc, Eigen turns off SIMD for the host's code unless it is told to ignore CUDA.
#if defined(__CUDACC__) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#endif

LAMINA_BEGIN_INTRINSICS
#include <Eigen/Core>
LAMINA_END_INTRINSICS
