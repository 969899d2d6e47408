// The losses of classifiers, with every back end that this build has.
#pragma once

#include "lamina/backend/cpu/classification.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/classification.hpp"
#endif
