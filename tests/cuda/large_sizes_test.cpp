// Steps whose extents do not fit in 16 bits, against the same steps on the CPU.
#include "cuda/comparison.hpp"

namespace large_sizes_test {

using namespace gpu_comparison;

TEST_CASE("A batch of 131,072 matches the CPU") {
  require_the_same_steps<Sequential<Conv2d<2, 2>, BatchNorm2d<>, Tanh, AvgPool2d<2>, Flatten,
                                    Dropout<>, Softmax<>, Linear<3>>,
                         Shape<1, 3, 3>>(131'072);
}

TEST_CASE("70,000 features match the CPU") {
  require_the_same_steps<
      Sequential<Linear<70'000>, BatchNorm1d<Eps<0.1>>, Softmax<>, Linear<3>, Linear<70'000>>,
      Shape<2>>(4);
}

}  // namespace large_sizes_test
