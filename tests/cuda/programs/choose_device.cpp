// The last visible GPU can be chosen, from any thread's point of view, until another is in use.
#include <cstdlib>
#include <lamina/lamina.hpp>
#include <thread>

#include "outcome.hpp"

using namespace lamina;

int main() {
  setenv("LAMINA_EMULATOR_DEVICES", "3", 1);
  const int count = cuda_device_count();
  bool good = fails_with("there is no CUDA device", [&] { set_cuda_device(count); });
  set_cuda_device(count - 1);

  Tensor<Shape<3>, Cuda> x;
  std::thread{[&] { fill(x, 2); }}.join();
  int current = -1;
  good = good && sum(x) == 6 && cudaGetDevice(&current) == cudaSuccess && current == count - 1;
  if (count > 1) good = good && fails_with("is in use", [] { set_cuda_device(0); });
  return good ? 0 : 1;
}
