// error: as_view needs a row-major matrix
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f(Eigen::MatrixXf& matrix) { return as_view<Shape<2, 3>>(matrix); }
