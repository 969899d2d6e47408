// error: Shape needs positive extents
// shows: Shape<3, 0>
#include "lamina/core/shape.hpp"

using namespace lamina;

constexpr Index size = Shape<3, 0>::size;
