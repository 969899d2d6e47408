// error: the tensors need the same device; copy one with to<Cuda>() or to<Cpu>()
#include "lamina/ops/matmul.hpp"

using namespace lamina;

auto f(Tensor<Shape<2, 3>>& a, Tensor<Shape<3>, Cuda>& b) { return matmul(a, b); }
