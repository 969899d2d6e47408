// error: as_eigen of a temporary would dangle
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f() { return as_eigen(Tensor<Shape<2, 3>>{}); }
