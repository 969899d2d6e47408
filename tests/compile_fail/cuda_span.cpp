// error: a span cannot see a GPU's memory; copy the tensor with to<Cpu>()
#include "lamina/backend/cuda/memory.hpp"
#include "lamina/core/tensor.hpp"

using namespace lamina;

auto f(Tensor<Shape<3>, Cuda>& x) { return x.span(); }
