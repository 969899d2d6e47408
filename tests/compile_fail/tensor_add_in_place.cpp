// error: an assignment such as += broadcasts only its right operand
// shows: Shape<-1, 3>
// shows: Shape<3>
#include "lamina/trace/functions/assignments.hpp"

using namespace lamina;

void f(Batch<Shape<3>>& a, Tensor<Shape<3>>& b) { b += a; }
