// A small network's step is bound by its launches, so their number must not creep up.
#include "cuda/kernel_count.hpp"

namespace kernel_count {

TEST_CASE("A step of the mlp workload has at most 14 kernels") {
  REQUIRE(kernels_in_a_step<benchmarks::Mlp>() <= 14);
}

}  // namespace kernel_count
