// error: transpose cannot move a dynamic axis
// shows: Shape<-1, 3>
#include "lamina/ops/transpose.hpp"

using namespace lamina;

auto f(Batch<Shape<3>>& x) { return transpose(x); }
