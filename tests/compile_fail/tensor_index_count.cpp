// error: one index for each axis
// shows: Shape<2, 3>
#include "lamina/core/tensor.hpp"

using namespace lamina;

float f(Tensor<Shape<2, 3>>& x) { return x(1); }
