// error: the tensors need equal shapes
// shows: Shape<2, 3>
// shows: Shape<3, 2>
#include "lamina/ops/assign.hpp"

using namespace lamina;

void f(Tensor<Shape<2, 3>>& a, Tensor<Shape<3, 2>>& b) { copy(a, b); }
