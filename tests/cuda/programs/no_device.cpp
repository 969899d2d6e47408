// With every GPU hidden, the first use says so.
#include <cstdlib>
#include <lamina/lamina.hpp>

#include "outcome.hpp"

using namespace lamina;

int main() {
  setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
  const auto use = [] { const Model<Linear<3>, Shape<4>, Cuda> model; };
  bool good = cuda_device_count() == 0 && fails_with("CUDA_VISIBLE_DEVICES hides them all", use);
#if defined(LAMINA_CUDA_EMULATED)
  setenv("LAMINA_EMULATOR_NO_DRIVER", "1", 1);
  good = good && cuda_device_count() == 0 && fails_with("there is no NVIDIA driver", use);
#endif
  return good ? 0 : 1;
}
