// Includes the kernels for packed and quantised weights, which only the CPU has.
#pragma once

#include "lamina/backend/cpu/gemm/packed_gemm.hpp"
