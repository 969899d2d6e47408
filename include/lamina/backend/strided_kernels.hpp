// Includes the implementation of `StridedKernels` for every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/strided/strided_kernels.hpp"
#include "lamina/backend/element_program.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/strided/kernels.hpp"
#endif
