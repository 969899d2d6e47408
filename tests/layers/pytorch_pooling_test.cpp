// The pooling layers, against PyTorch.
#include "layers/pytorch_cases.hpp"

namespace pytorch_pooling_test {

using namespace pytorch_cases;

TEST_CASE("MaxPool2d matches PyTorch", "[pytorch]") {
  using Overlapping = MaxPool2d<3, Stride<2>, Padding<1>>;
  parity::layers<MaxPool2d<Extent{2, 3}>, Shape<3, 5, 7>>("layers/max_pool");
  parity::layers<Overlapping, Shape<17, 3, 4>>("layers/max_pool_overlapping");
  parity::layers<Overlapping, Shape<17, 3, 4>>("layers/max_pool_ties");
}

TEST_CASE("AvgPool2d matches PyTorch", "[pytorch]") {
  parity::layers<AvgPool2d<Extent{2, 3}>, Shape<3, 5, 7>>("layers/avg_pool");
  parity::layers<AvgPool2d<3, Stride<2>, Padding<1>>, Shape<17, 3, 4>>("layers/avg_pool_padded");
}

TEST_CASE("AdaptiveAvgPool2d matches PyTorch", "[pytorch]") {
  parity::layers<AdaptiveAvgPool2d<Extent{3, 4}>, Shape<3, 5, 7>>("layers/adaptive_uneven");
  parity::layers<AdaptiveAvgPool2d<Extent{5, 4}>, Shape<3, 2, 3>>("layers/adaptive_larger");
}

}  // namespace pytorch_pooling_test
