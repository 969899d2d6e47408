// Convolutions and what usually follows them, against PyTorch.
#include "layers/pytorch_cases.hpp"

namespace pytorch_images_test {

using namespace pytorch_cases;

TEST_CASE("Conv2d matches PyTorch", "[pytorch]") {
  parity::layers<Conv2d<5, Extent{2, 3}, Stride<2>>, Shape<3, 5, 8>>("layers/conv");
  using Padded = Conv2d<17, Extent{3, 2}, Stride<Extent{2, 1}>, Padding<Extent{1, 2}>, NoBias>;
  parity::layers<Padded, Shape<1, 4, 3>>("layers/conv_padded");
}

TEST_CASE("BatchNorm2d matches PyTorch", "[pytorch]") {
  parity::layers<BatchNorm2d<Eps<0.01>, Momentum<0.3>>, Image>("layers/batch_norm_2d");
}

TEST_CASE("Flatten and Identity match PyTorch", "[pytorch]") {
  parity::layers<Sequential<SameConv<>, Identity, Flatten>, Image>("layers/flatten");
  parity::layers<Identity, Row>("layers/identity");
}

}  // namespace pytorch_images_test
