// error: the tensors need the same element type
// shows: double
#include "lamina/ops/arithmetic.hpp"

using namespace lamina;

auto f(Tensor<Shape<3>>& a, Tensor<Shape<3>, Cpu, double>& b) { return a * b; }
