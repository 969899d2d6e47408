// Activations that are fused with no other layer, against PyTorch.
#include "layers/pytorch_cases.hpp"

namespace pytorch_activations_test {

using namespace pytorch_cases;

TEST_CASE("Activations on their own match PyTorch", "[pytorch]") {
  parity::layers<ReLU, Shape<19>>("layers/relu");
  parity::layers<Tanh, Shape<19>>("layers/tanh");
  parity::layers<Sigmoid, Shape<19>>("layers/sigmoid");
}

TEST_CASE("Softmax matches PyTorch", "[pytorch]") {
  parity::layers<Softmax<>, Shape<19>>("layers/softmax");
  parity::layers<Sequential<BatchNorm2d<>, Softmax<>>, Image>("layers/softmax_image");
  parity::layers<Residual<Softmax<Dim<2>>, Softmax<Dim<-1>>>, Shape<2, 3, 5>>(
      "layers/softmax_dims");
}

}  // namespace pytorch_activations_test
