// error: as_view of a temporary would dangle
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f() { return as_view(Eigen::Vector3f{1, 2, 3}); }
