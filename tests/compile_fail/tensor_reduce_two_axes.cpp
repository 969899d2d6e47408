// error: argmax and argmin take one axis at most
// shows: Shape<2, 3>
#include "lamina/ops/reductions.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3>>& x) { return argmax<0, 1>(x); }
