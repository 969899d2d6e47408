// error: only the first may be dynamic
// shows: Shape<3, -1>
#include "lamina/core/tensor.hpp"

using namespace lamina;

Tensor<Shape<3, dynamic>> x;
