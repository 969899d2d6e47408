// Every layer against finite differences, alone and in each fusion.
#include "support/catch.hpp"
#include "support/models.hpp"

namespace gradients_test {

using namespace lamina;

using Picture = Shape<3, 5, 8>;
using Same = Conv2d<3, 3, Padding<1>>;

// Each element costs two passes, which the emulator makes slow.
constexpr GradientCheckOptions options{.max_elements = support::on_cpu ? 256 : 16};

template <class Net, class In>
void check() {
  CHECK(check_gradients<Net, In, support::Tested>(options) < 1e-6);
}

TEST_CASE("Linear has the right gradients") {
  check<Sequential<Linear<5>, Tanh, Linear<4, NoBias>, ReLU, Linear<2>, Sigmoid>, Shape<2, 3>>();
}

TEST_CASE("A strided rectangular convolution has the right shape and gradients") {
  using Layer = Conv2d<4, Extent{2, 3}, Stride<2>>;
  STATIC_REQUIRE(std::same_as<Model<Layer, Picture>::Output, Shape<4, 2, 3>>);
  check<Layer, Picture>();
}

TEST_CASE("Pools have the right gradients") {
  check<Sequential<MaxPool2d<3, Stride<1>, Padding<1>>, AvgPool2d<2, Stride<1>, Padding<1>>,
                   AdaptiveAvgPool2d<Extent{4, 2}>>,
        Picture>();
}

TEST_CASE("Batch norms have the right gradients") {
  check<Sequential<BatchNorm2d<>, Tanh, Flatten, BatchNorm1d<>>, Picture>();
  check<BatchNorm1d<Eps<0.1>>, Shape<2, 3>>();
}

TEST_CASE("Unfused activations, softmax and dropout have the right gradients") {
  check<Sequential<Tanh, ReLU, Softmax<>, Dropout<0.25>, Sigmoid, Softmax<Dim<-1>>>, Picture>();
}

TEST_CASE("A value with several readers gets the sum of their gradients") {
  using Fused = Sequential<Residual<Sequential<Same, BatchNorm2d<>>>, Tanh>;
  using TwoNorms = Residual<Sequential<Same, BatchNorm2d<>>, BatchNorm2d<>>;
  using Nested = Sequential<Residual<Residual<Sequential<Same, Tanh>>>, Sigmoid>;
  using MixedLayouts = Residual<Softmax<>, Same>;
  check<Sequential<Fused, TwoNorms, Nested, Residual<Identity>, MixedLayouts>, Picture>();
}

TEST_CASE("A ReLU's gradient is right from a batch norm's signs and from a max pool's winners") {
  using Pool = MaxPool2d<3, Stride<1>, Padding<1>>;
  using Block = Sequential<Residual<Sequential<Same, BatchNorm2d<>>>, ReLU>;
  // The pool is the only reader of each ReLU but the last.
  check<Sequential<Same, ReLU, Pool, Block, Block, Pool, Residual<Same>, ReLU, Pool, Same, ReLU,
                   Residual<Pool>>,
        Picture>();
}

}  // namespace gradients_test
