// error: the tensors need the same device; copy one with to<Cuda>() or to<Cpu>()
#include "lamina/ops/assign.hpp"

using namespace lamina;

void f(Tensor<Shape<3>>& from, Tensor<Shape<3>, Cuda>& to) { copy(from, to); }
