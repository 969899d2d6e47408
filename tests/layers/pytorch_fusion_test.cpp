// Layers that are fused with an activation, against PyTorch.
#include "layers/pytorch_cases.hpp"

namespace pytorch_fusion_test {

using namespace pytorch_cases;

template <class L>
using WithEachActivation = Sequential<L, ReLU, L, Tanh, L, Sigmoid>;

TEST_CASE("Fused activations match PyTorch", "[pytorch]") {
  parity::layers<WithEachActivation<Dense>, Row>("layers/linear_activations");
  parity::layers<WithEachActivation<SameConv<>>, Image>("layers/conv_activations");
  parity::layers<WithEachActivation<Normalised<SameConv<>>>, Image>(
      "layers/batch_norm_activations");
  parity::layers<Sequential<Dense, BatchNorm1d<>, ReLU, BatchNorm1d<>>, Row>(
      "layers/batch_norm_after_linear");
}

}  // namespace pytorch_fusion_test
