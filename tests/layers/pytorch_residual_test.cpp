// Residual and nested networks, against PyTorch.
#include "layers/pytorch_cases.hpp"

namespace pytorch_residual_test {

using namespace pytorch_cases;

TEST_CASE("Residual matches PyTorch", "[pytorch]") {
  using Projection = Residual<Normalised<Conv2d<6, 3, Stride<2>, Padding<1>, NoBias>>,
                              Normalised<Conv2d<6, 1, Stride<2>, NoBias>>>;
  parity::layers<Sequential<Residual<Dense>, Tanh>, Row>("layers/residual");
  parity::layers<Sequential<Residual<Normalised<SameConv<NoBias>>>, ReLU>, Image>(
      "layers/residual_block");
  parity::layers<Sequential<Projection, ReLU, AdaptiveAvgPool2d<1>>, Image>(
      "layers/residual_projection");
}

TEST_CASE("Repeat and nested Sequentials have PyTorch's names and results", "[pytorch]") {
  using Nested = Sequential<Sequential<Identity, Sequential<Dense, Tanh>>,
                            Repeat<2, Residual<Sequential<Dense, Sigmoid>>>>;
  parity::layers<Nested, Row>("layers/nested");
}

}  // namespace pytorch_residual_test
