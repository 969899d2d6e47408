// Includes the kernels that most networks need, for every device that is enabled in this build.
// operations.hpp describes the interface that they implement. Less common operations, such as
// attention, are included through their own NAME_kernels.hpp.
#pragma once

#include "lamina/backend/cpu/bf16.hpp"
#include "lamina/backend/cpu/conv/dynamic_convolution.hpp"
#include "lamina/backend/cpu/elementwise.hpp"
#include "lamina/backend/cpu/gemm/matrix_kernels.hpp"
#include "lamina/backend/cpu/masking.hpp"
#include "lamina/backend/cpu/norm/batch_norm.hpp"
#include "lamina/backend/cpu/pooling.hpp"
#include "lamina/backend/cpu/reduction.hpp"
#include "lamina/backend/cpu/softmax.hpp"
#include "lamina/backend/operations.hpp"
#include "lamina/backend/reduction.hpp"
#include "lamina/backend/timeline.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/conv/convolution.hpp"
#include "lamina/backend/cuda/masking.hpp"
#include "lamina/backend/cuda/norm/batch_norm.hpp"
#include "lamina/backend/cuda/pooling.hpp"
#include "lamina/backend/cuda/softmax.hpp"
#include "lamina/backend/cuda/step_kernels.hpp"
#include "lamina/backend/cuda/timeline.hpp"
#endif

#if defined(LAMINA_WITH_CUDA) && defined(LAMINA_WITH_MPI) && defined(LAMINA_WITH_NCCL)
#include "lamina/backend/cuda/nccl.hpp"
#endif
