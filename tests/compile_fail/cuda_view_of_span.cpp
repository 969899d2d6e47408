// error: a span is on the host; view it on the Cpu, and copy that with to<Cuda>()
#include "lamina/backend/cuda/memory.hpp"
#include "lamina/core/tensor.hpp"

using namespace lamina;

auto f(std::span<float> host) { return View<Shape<3>, Cuda>{host}; }
