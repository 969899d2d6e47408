// error: cannot index a GPU's element; use x[i].item(), or x.to<Cpu>() first
#include "lamina/backend/cuda/memory.hpp"
#include "lamina/core/tensor.hpp"

using namespace lamina;

float f(Tensor<Shape<2, 3>, Cuda>& x) { return x(0, 1); }
