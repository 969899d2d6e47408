// error: matmul needs as many columns on the left as rows on the right
// shows: Shape<2, 3>
// shows: Shape<4, 5>
#include "lamina/ops/matmul.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3>>& a, Tensor<Shape<4, 5>>& b) { return matmul(a, b); }
