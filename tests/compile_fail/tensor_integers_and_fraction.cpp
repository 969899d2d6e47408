// error: a tensor of integers needs a whole number
#include "lamina/ops/arithmetic.hpp"

using namespace lamina;

auto f(Labels& x) { return x * 0.5; }
