// error: a reduction needs an axis that the tensor has
// shows: Shape<2, 3>
#include "lamina/ops/reductions.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3>>& x) { return argmax<2>(x); }
