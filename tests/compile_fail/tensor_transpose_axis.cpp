// error: transpose needs axes that the tensor has
// shows: Shape<2, 3>
#include "lamina/ops/transpose.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3>>& x) { return transpose<0, 2>(x); }
