// Includes the group norm and layer norm kernels of every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/norm/group_norm.hpp"
#include "lamina/backend/cpu/norm/layer_norm.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/norm/layer_norm.hpp"
#endif
