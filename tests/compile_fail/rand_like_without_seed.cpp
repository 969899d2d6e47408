// error: random numbers for a tensor need a seed
// shows: Shape<3>
#include "lamina/trace/functions/making.hpp"

using namespace lamina;

auto f(Tensor<Shape<3>>& x) { return rand_like(x); }
