// error: Eigen cannot see a GPU's memory; copy the tensor with to<Cpu>()
#include "lamina/backend/cuda/memory.hpp"
#include "lamina/ops/eigen.hpp"

using namespace lamina;

float f(Tensor<Shape<2, 3>, Cuda>& x) { return as_eigen(x).sum(); }
