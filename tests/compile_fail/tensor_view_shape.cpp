// error: deleted
// shows: Shape<2, 3>
// shows: Shape<3, 2>
#include "lamina/core/tensor.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3>>& x) { return View<Shape<3, 2>>{x}; }
