// Tensors work on a GPU that has no memory pools. Only the emulator can pretend to be one.
#include <cstdlib>
#include <lamina/ops/ops.hpp>

using namespace lamina;

int main() {
  setenv("LAMINA_EMULATOR_NO_POOLS", "1", 1);
  Tensor<Shape<3>, Cuda> x;
  fill(x, 2);
  const float total = sum(x * x + 1);
  empty_cuda_cache();
  return total == 15 ? 0 : 1;
}
