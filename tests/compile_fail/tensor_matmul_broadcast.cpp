// error: matmul needs stacks that broadcast
// shows: Shape<7, 5, 2, 3>
// shows: Shape<6, 3, 4>
#include "lamina/trace/functions/products.hpp"

using namespace lamina;

auto f(Tensor<Shape<7, 5, 2, 3>>& a, Tensor<Shape<6, 3, 4>>& b) { return matmul(a, b); }
