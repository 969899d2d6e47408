// error: reshape needs a shape with the same number of elements
// shows: Shape<-1, 3>
// shows: Shape<4, 2>
#include "lamina/core/tensor.hpp"

using namespace lamina;

auto f(Batch<Shape<3>>& x) { return x.reshape<Shape<4, 2>>(); }
