// error: booleans cannot be subtracted
// shows: bool
#include "lamina/trace/functions/arithmetic.hpp"
#include "lamina/trace/functions/comparisons.hpp"

using namespace lamina;

auto f(Batch<Shape<3>>& x) { return (x > 0) - (x < 0); }
