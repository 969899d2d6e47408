// Includes the implementation of `for_each_cell` for every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/rowwise.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/rowwise.hpp"
#endif
