// One of each kind of kernel that kernels.py can ask for. These use the library's insides, so this
// is compiled with the other benchmarks, to show when a change there breaks them.
#include "algorithms.hpp"

namespace benchmarks {

constexpr lamina::detail::WindowAxis along{.in = 8, .kernel = 3};
constexpr Geometry small{.y = along, .x = along, .in_channels = 16, .out_channels = 16};

std::vector<Kernel> one_of_each() {  // NOLINT(misc-use-internal-linkage): nothing calls it
  std::vector<Kernel> kernels = algorithms<small>("", 1);
  kernels.push_back(convolution<small>("convolution", "", 1));
  kernels.push_back(product<4, 4>("product", "", 1));
  return kernels;
}

}  // namespace benchmarks
