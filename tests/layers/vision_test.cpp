// Upsampling, local response normalisation and unshared weights. Each name is a case of
// tests/interop/cases/vision.py.
#include <algorithm>
#include <cmath>

#include "lamina/layers/batch_norm.hpp"
#include "lamina/layers/conv/local_response_norm.hpp"
#include "lamina/layers/conv/locally_connected.hpp"
#include "lamina/layers/conv/upsample.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/network/composition.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace vision_test {

using namespace lamina;

TEST_CASE("Upsample matches PyTorch", "[pytorch]") {
  using Wide = Sequential<Upsample<Extent{1, 2}>, Upsample<Extent{3, 1}, BilinearMode>,
                          Upsample<Extent{1, 2}, AlignCorners, BilinearMode>>;
  parity::layers<Wide, Shape<17, 2, 1>>("vision/upsample");
  using Thin = Sequential<Upsample<2, BilinearMode, AlignCorners>, Upsample<2, BilinearMode>,
                          Upsample<Extent{2, 1}>>;
  parity::layers<Thin, Shape<1, 1, 3>>("vision/upsample_one_channel");
}

TEST_CASE("LocalResponseNorm matches PyTorch", "[pytorch]") {
  using Net = Sequential<LocalResponseNorm<4, Alpha<2.0>, Beta<0.6>, Offset<0.5>>,
                         LocalResponseNorm<3, WithinMap, Alpha<3.0>, Beta<0.5>>,
                         LocalResponseNorm<2, WithinMap, Alpha<0.5>, Beta<1.0>, Offset<2.0>>>;
  parity::layers<Net, Shape<19, 3, 2>>("vision/response");
}

TEST_CASE("Upsample and LocalResponseNorm take sequences, as in PyTorch", "[pytorch]") {
  parity::layers<Sequential<Upsample<3>, LocalResponseNorm<5>>, Shape<3, 4>>("vision/sequence");
}

// A Predictor must not fold the batch norm into the biases, which differ from pixel to pixel.
TEST_CASE("LocallyConnected2d matches the same maths in PyTorch", "[pytorch]") {
  using Net = Sequential<LocallyConnected2d<5, Extent{3, 2}, Stride<Extent{2, 1}>, Padding<1>>,
                         BatchNorm2d<>, LocallyConnected2d<3, 2, NoBias>>;
  parity::layers<Net, Shape<2, 5, 3>>("vision/local");
}

TEST_CASE("The vision layers have the right gradients") {
  using Net = Sequential<Upsample<Extent{2, 1}>, Upsample<2, BilinearMode>,
                         LocallyConnected2d<3, 3, Stride<2>, Padding<1>>,
                         LocalResponseNorm<2, Alpha<2.0>>, Upsample<2, BilinearMode, AlignCorners>,
                         LocalResponseNorm<4, WithinMap, Alpha<2.0>, Beta<0.3>>>;
  const GradientCheckOptions options{.max_elements = support::on_cpu ? 256 : 16};
  CHECK(check_gradients<Net, Shape<2, 2, 3>, support::Tested>(options) < 1e-6);
}

// Compares every pair of an input and an output with PyTorch's formula.
template <Index In, Index Scale, bool Aligned>
void check_stretch() {
  const detail::ScaledAxis<In, Scale, Aligned> axis{In};
  CAPTURE(In, Scale, Aligned);
  for (Index output = 0; output < In * Scale; ++output) {
    const auto o = static_cast<double>(output);
    const double place = Aligned ? o * (In - 1) / (std::max)(In * Scale - 1.0, 1.0)
                                 : std::clamp((o + 0.5) / Scale - 0.5, 0.0, In - 1.0);
    for (Index input = 0; input < In; ++input) {
      const detail::Range readers = axis.readers(input);
      const bool reads = output >= readers.begin && output < readers.end;
      const double wanted = (std::max)(0.0, 1 - std::abs(place - static_cast<double>(input)));
      REQUIRE(readers.end <= In * Scale);
      REQUIRE(std::abs((reads ? axis.template weight<double>(input, output) : 0) - wanted) < 1e-12);
    }
  }
}

TEST_CASE("Bilinear weights are right at any length and scale") {
  check_stretch<1, 1, true>();
  check_stretch<7, 1, false>();
  check_stretch<7, 3, false>();
  check_stretch<5, 8, false>();
  check_stretch<2, 5, true>();
  check_stretch<9, 4, true>();
}

}  // namespace vision_test
