// error: the shapes do not broadcast
// shows: Shape<32, 1>
// shows: Shape<32>
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

auto f(Tensor<Shape<32, 1>>& a, Tensor<Shape<32>>& b) { return a + b; }
