#include "lamina/layers/normalisation.hpp"

#include <cmath>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace normalisation_test {

using namespace lamina;
using namespace support;

TEST_CASE("LayerNorm and GroupNorm match PyTorch", "[pytorch]") {
  using Net = Sequential<LayerNorm<NoAffine, Dim<1>>, LayerNorm<Dim<-2>, Eps<0.01>, NoBias>,
                         LayerNorm<>, GroupNorm<3, NoAffine, Eps<0.1>>, GroupNorm<2>>;
  parity::layers<Net, Shape<6, 3, 7>>("attention/norms");
}

TEST_CASE("LayerNorm, GroupNorm and RMSNorm have the right gradients") {
  using Net = Sequential<LayerNorm<Dim<2>>, GroupNorm<2>, RMSNorm<>>;
  CHECK(check_gradients<Net, Shape<4, 2, 3>, Tested>({.max_elements = on_cpu ? 256 : 8}) < 1e-6);
}

TEST_CASE("LayerNorm and GroupNorm keep a small variance beside a large mean") {
  // The mean of the second row is not a float.
  const Batch<Shape<2, 3>> x{{{9999, 10000, 10001}, {9999, 10000, 10002}}};
  const double first = 1 / std::sqrt(2.0 / 3 + 1e-5);
  const double second = 1 / (3 * std::sqrt(14.0 / 9 + 1e-5));
  const Elements expected{-first, 0, first, -4 * second, -second, 5 * second};
  CHECK(distance(TestModel<LayerNorm<>, Shape<2, 3>>{}.predict(x), expected) < 1e-6);
  CHECK(distance(TestModel<GroupNorm<2>, Shape<2, 3>>{}.predict(x), expected) < 1e-6);
}

TEST_CASE("RMSNorm's default eps is the machine epsilon of its scalar type") {
  const auto y = TestModel<RMSNorm<>, Shape<1>>{}.predict(Batch<Shape<1>>{{0x1p-12F}});
  CHECK(distance(y, Elements{0x1p-12 / std::sqrt(0x1p-24 + 0x1p-23)}) < 1e-6);
}

}  // namespace normalisation_test
