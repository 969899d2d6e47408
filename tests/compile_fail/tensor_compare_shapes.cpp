// error: the tensors need equal shapes
// shows: Shape<2, 3>
// shows: Shape<6>
#include "lamina/ops/compare.hpp"

using namespace lamina;

bool f(Tensor<Shape<2, 3>>& a, Tensor<Shape<6>>& b) { return a == b; }
