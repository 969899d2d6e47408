// error: a tensor of rank 0 has no rows
// shows: Shape<>
#include "lamina/core/tensor.hpp"

using namespace lamina;

auto f(Tensor<Shape<>>& x) { return x[0]; }
