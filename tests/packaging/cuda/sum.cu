#include <lamina/lamina.hpp>

using namespace lamina;

template <class Device>
float sum_on() {
  Tensor<Shape<3>, Device> x;
  fill(x, 1);
  return sum(x);
}

float sum_of_ones() { return cuda_device_count() > 0 ? sum_on<Cuda>() : sum_on<Cpu>(); }
