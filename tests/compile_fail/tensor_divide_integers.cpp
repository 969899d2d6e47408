// error: needs float or double elements
#include "lamina/ops/arithmetic.hpp"

using namespace lamina;

auto f(Labels& x) { return x / 2; }
