// Group and layer normalisation, with every back end that this build has.
#pragma once

#include "lamina/backend/cpu/norm/group_norm.hpp"
#include "lamina/backend/cpu/norm/layer_norm.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/group_norm.hpp"
#endif
