// error: as_view needs the matrix's own shape
// shows: Shape<4>
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f(Eigen::Vector3f& vector) { return as_view<Shape<4>>(vector); }
