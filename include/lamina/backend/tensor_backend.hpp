// The back ends, with the operations that tensors need and layers do not.
#pragma once

#include "lamina/backend/backend.hpp"
#include "lamina/backend/cpu/reduction.hpp"
#include "lamina/backend/reduction.hpp"
