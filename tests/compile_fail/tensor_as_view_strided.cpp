// error: as_view needs contiguous elements
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f(Eigen::Matrix3f& matrix) { return as_view(matrix.row(0)); }
