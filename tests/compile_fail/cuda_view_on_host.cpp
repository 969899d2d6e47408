// error: a view needs a tensor on its own device; copy it with to<Cuda>() or to<Cpu>()
#include "lamina/backend/cuda/memory.hpp"
#include "lamina/core/tensor.hpp"

using namespace lamina;

auto f(Tensor<Shape<3>, Cuda>& x) { return View<Shape<3>>{x}; }
