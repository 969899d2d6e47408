// error: the tensors need equal shapes; nothing broadcasts
// shows: Shape<32, 1>
// shows: Shape<32>
#include "lamina/ops/arithmetic.hpp"

using namespace lamina;

auto f(Tensor<Shape<32, 1>>& a, Tensor<Shape<32>>& b) { return a + b; }
