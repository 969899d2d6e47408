// error: writes to a tensor that is const
// shows: Shape<3>
#include "lamina/ops/assign.hpp"

using namespace lamina;

void f(const Tensor<Shape<2, 3>>& x) { fill(x[0], 1); }
