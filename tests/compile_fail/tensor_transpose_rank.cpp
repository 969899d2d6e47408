// error: transpose needs a matrix
// shows: Shape<2, 3, 4>
#include "lamina/ops/transpose.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3, 4>>& x) { return transpose(x); }
