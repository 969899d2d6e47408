// Includes the kernels of locally connected layers for every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/conv/locally_connected.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/conv/locally_connected.hpp"
#endif
