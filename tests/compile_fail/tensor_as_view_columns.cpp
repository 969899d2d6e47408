// error: as_view needs the number of columns
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f(Eigen::Matrix<float, 2, Eigen::Dynamic, Eigen::RowMajor>& m) { return as_view(m); }
