// Includes the embedding kernels of every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/embedding.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/embedding.hpp"
#endif
