// Counts the kernels of the workloads that are too slow to compile for CI.
#include "cuda/kernel_count.hpp"

namespace kernel_count {

TEST_CASE("A step of the resnet20 workload has at most 170 kernels") {
  REQUIRE(kernels_in_a_step<benchmarks::ResNet20>() <= 170);
}

TEST_CASE("A step of the transformer workload has at most 140 kernels") {
  REQUIRE(kernels_in_a_step<benchmarks::Transformer>() <= 140);
}

}  // namespace kernel_count
