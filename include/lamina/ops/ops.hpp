// The operations on tensors and views.
#pragma once

#include "lamina/ops/arithmetic.hpp"
#include "lamina/ops/assign.hpp"
#include "lamina/ops/compare.hpp"
#include "lamina/ops/eigen.hpp"
#include "lamina/ops/math.hpp"
#include "lamina/ops/matmul.hpp"
#include "lamina/ops/print.hpp"
#include "lamina/ops/random.hpp"
#include "lamina/ops/reductions.hpp"
#include "lamina/ops/softmax.hpp"
#include "lamina/ops/transpose.hpp"
