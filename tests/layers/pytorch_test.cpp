// Each name is a case of tests/interop/cases/layers.py, which holds the same network in PyTorch.
#include <limits>

#include "lamina/layers/layers.hpp"
#include "lamina/model/composition.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace layers_pytorch_test {

using namespace lamina;

// Compile time grows with the distinct pairs of a layer and a shape, so the cases share these.
using Image = Shape<4, 5, 6>;
using Row = Shape<9>;
using Dense = Linear<9>;
template <class... Options>
using SameConv = Conv2d<4, 3, Padding<1>, Options...>;

template <class L>
using WithEachActivation = Sequential<L, ReLU, L, Tanh, L, Sigmoid>;
template <class L>
using Normalised = Sequential<L, BatchNorm2d<>>;
using Mixed =
    Sequential<Conv2d<5, Extent{2, 3}, Padding<1>>, BatchNorm2d<>, ReLU, MaxPool2d<2>, Tanh,
               AvgPool2d<2, Stride<1>>, Flatten, Linear<7>, Sigmoid, Linear<4>, Softmax<>>;

TEST_CASE("Linear matches PyTorch", "[pytorch]") {
  parity::layers<Sequential<Linear<19>, Linear<3, NoBias>>, Row>("layers/linear");
  parity::layers<Linear<4>, Shape<4, 7>>("layers/linear_rows");
}

TEST_CASE("Conv2d matches PyTorch", "[pytorch]") {
  parity::layers<Conv2d<5, Extent{2, 3}, Stride<2>>, Shape<3, 5, 8>>("layers/conv");
  using Padded = Conv2d<17, Extent{3, 2}, Stride<Extent{2, 1}>, Padding<Extent{1, 2}>, NoBias>;
  parity::layers<Padded, Shape<1, 4, 3>>("layers/conv_padded");
}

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

TEST_CASE("BatchNorm1d matches PyTorch", "[pytorch]") {
  parity::layers<BatchNorm1d<>, Shape<19>>("layers/batch_norm_1d");
  // The result is square, so a fold of the channels into the wrong axis would have the right size.
  parity::layers<Sequential<Linear<4>, BatchNorm1d<>>, Shape<4, 7>>("layers/batch_norm_rows");
}

TEST_CASE("BatchNorm2d matches PyTorch", "[pytorch]") {
  parity::layers<BatchNorm2d<Eps<0.01>, Momentum<0.3>>, Image>("layers/batch_norm_2d");
}

TEST_CASE("Dropout matches PyTorch wherever no mask is drawn", "[pytorch]") {
  parity::evaluation<Sequential<Dense, Dropout<0.25>, Tanh>, Row>("layers/dropout");
  using NoneAndAll = Residual<Sequential<Dense, Dropout<0.0>>, Sequential<Dense, Dropout<1.0>>>;
  parity::layers<NoneAndAll, Row>("layers/dropout_none_and_all");
}

TEST_CASE("Flatten and Identity match PyTorch", "[pytorch]") {
  parity::layers<Sequential<SameConv<>, Identity, Flatten>, Image>("layers/flatten");
  parity::layers<Identity, Row>("layers/identity");
}

TEST_CASE("Activations on their own match PyTorch", "[pytorch]") {
  parity::layers<ReLU, Shape<19>>("layers/relu");
  parity::layers<Tanh, Shape<19>>("layers/tanh");
  parity::layers<Sigmoid, Shape<19>>("layers/sigmoid");
}

TEST_CASE("Fused activations match PyTorch", "[pytorch]") {
  parity::layers<WithEachActivation<Dense>, Row>("layers/linear_activations");
  parity::layers<WithEachActivation<SameConv<>>, Image>("layers/conv_activations");
  parity::layers<WithEachActivation<Normalised<SameConv<>>>, Image>(
      "layers/batch_norm_activations");
  parity::layers<Sequential<Dense, BatchNorm1d<>, ReLU, BatchNorm1d<>>, Row>(
      "layers/batch_norm_after_linear");
}

TEST_CASE("Softmax matches PyTorch", "[pytorch]") {
  parity::layers<Softmax<>, Shape<19>>("layers/softmax");
  parity::layers<Sequential<BatchNorm2d<>, Softmax<>>, Image>("layers/softmax_image");
  parity::layers<Residual<Softmax<Dim<2>>, Softmax<Dim<-1>>>, Shape<2, 3, 5>>(
      "layers/softmax_dims");
}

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

TEST_CASE("A network in double matches PyTorch", "[pytorch]") {
  parity::layers<Mixed, Shape<2, 5, 6>, double>("layers/mixed_double");
}

TEST_CASE("New layers are distributed as PyTorch's are", "[pytorch]") {
  parity::initialisation<Mixed, Shape<2, 5, 6>, double>("layers/initialisation");
}

TEST_CASE("The comparison with PyTorch notices a fault", "[pytorch]") {
  using enum detail::DType;
  const parity::Values expected{{2, 2}, {1, -2, 0, 0.5}};
  const auto with_third = [&](double value, detail::DType precision) {
    return parity::difference({{2, 2}, {1, -2, value, 0.5}}, expected, precision);
  };
  CHECK(with_third(7e-6, f32).empty());
  CHECK(with_third(1e-14, f64).empty());
  CHECK_THAT(with_third(8e-6, f32), Contains("element 2 of [2, 2]"));
  CHECK_THAT(with_third(2e-14, f64), Contains("element 2 of [2, 2]"));
  CHECK_THAT(with_third(std::numeric_limits<double>::quiet_NaN(), f32), Contains("is nan"));
  CHECK_THAT(parity::difference({{4}, expected.elements}, expected, f32), Contains("shape is [4]"));
}

}  // namespace layers_pytorch_test
