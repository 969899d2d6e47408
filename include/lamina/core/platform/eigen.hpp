// The one place that includes Eigen.
#pragma once

#include "lamina/core/platform/compiler.hpp"

// Eigen turns its host SIMD off under nvcc unless it is told to ignore CUDA.
#if defined(__CUDACC__) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#endif

LAMINA_BEGIN_INTRINSICS
#include <Eigen/Core>
LAMINA_END_INTRINSICS
