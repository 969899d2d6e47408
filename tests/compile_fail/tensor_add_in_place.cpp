// error: the tensors need equal shapes
// shows: Shape<-1, 3>
// shows: Shape<3>
#include "lamina/ops/arithmetic.hpp"

using namespace lamina;

void f(Batch<Shape<3>>& a, Tensor<Shape<3>>& b) { a += b; }
