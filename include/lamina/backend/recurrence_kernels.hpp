// Includes the LSTM and GRU kernels of every device that is enabled in this build.
#pragma once

#include "lamina/backend/cpu/recurrence.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/recurrence.hpp"
#endif
