// error: matmul needs vectors or matrices, or two tensors of rank 3
// shows: Shape<5, 2, 3>
// shows: Shape<3, 4>
#include "lamina/ops/matmul.hpp"

using namespace lamina;

auto f(Tensor<Shape<5, 2, 3>>& a, Tensor<Shape<3, 4>>& b) { return matmul(a, b); }
