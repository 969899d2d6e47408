// Includes the kernels of the classification losses for every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/classification.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/classification.hpp"
#endif
