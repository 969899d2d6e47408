// Includes all the operations on tensors and views. They compute their results at once and record
// no gradients, so they serve to prepare inputs and to examine outputs.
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
