// Includes the kernels for fixed-point numbers, which only the CPU has.
#pragma once

#include "lamina/backend/cpu/fixed_point.hpp"
