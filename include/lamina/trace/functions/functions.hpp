// Includes all the functions that work on both traced values and tensors.
#pragma once

#include "lamina/trace/functions/activations.hpp"
#include "lamina/trace/functions/arithmetic.hpp"
#include "lamina/trace/functions/assignments.hpp"
#include "lamina/trace/functions/comparisons.hpp"
#include "lamina/trace/functions/convolution.hpp"
#include "lamina/trace/functions/indexing.hpp"
#include "lamina/trace/functions/interpolation.hpp"
#include "lamina/trace/functions/joining.hpp"
#include "lamina/trace/functions/losses.hpp"
#include "lamina/trace/functions/making.hpp"
#include "lamina/trace/functions/math.hpp"
#include "lamina/trace/functions/parts.hpp"
#include "lamina/trace/functions/products.hpp"
#include "lamina/trace/functions/reductions.hpp"
#include "lamina/trace/functions/resampling.hpp"
#include "lamina/trace/functions/shapes.hpp"
