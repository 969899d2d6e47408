// Locally connected products, with every back end that this build has.
#pragma once

#include "lamina/backend/cpu/conv/locally_connected.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/locally_connected.hpp"
#endif
