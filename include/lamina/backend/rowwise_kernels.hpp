// Loops over rows, with every back end that this build has.
#pragma once

#include "lamina/backend/cpu/rowwise.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/rowwise.hpp"
#endif
