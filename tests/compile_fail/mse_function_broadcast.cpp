// error: this loss needs a target with the shape of its input
// shows: Shape<-1, 1>
// shows: Shape<-1>
#include "lamina/trace/functions/losses.hpp"

using namespace lamina;

auto f(Batch<Shape<1>>& x, Batch<Shape<>>& target) { return mse_loss(x, target); }
