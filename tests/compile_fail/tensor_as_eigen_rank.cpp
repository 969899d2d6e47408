// error: as_eigen needs a tensor of rank 1 or 2
// shows: Shape<2, 3, 4>
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3, 4>>& x) { return as_eigen(x); }
