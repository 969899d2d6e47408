// error: transpose cannot move a dynamic axis
// error: use as_eigen on the CPU, or on any device sum<0> of a matmul
// shows: Shape<-1, 3>
#include "lamina/ops/transpose.hpp"

using namespace lamina;

auto f(Batch<Shape<3>>& x) { return transpose(x); }
