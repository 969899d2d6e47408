// error: use copy(from, to)
// shows: Shape<3>
#include "lamina/core/tensor.hpp"

using namespace lamina;

void f(Tensor<Shape<2, 3>>& x) { x[0] = x[1]; }
