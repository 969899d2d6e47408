// Includes the attention kernels of every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/attention.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/attention.hpp"
#endif
