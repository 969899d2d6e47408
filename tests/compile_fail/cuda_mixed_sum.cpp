// error: the tensors need the same device; copy one with to<Cuda>() or to<Cpu>()
#include "lamina/ops/arithmetic.hpp"

using namespace lamina;

auto f(Tensor<Shape<3>, Cuda>& a, Tensor<Shape<3>>& b) { return a + b; }
