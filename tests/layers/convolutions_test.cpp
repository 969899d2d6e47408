// Each name is a case of tests/interop/cases/convolution.py.
#include "layers/convolution_networks.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace convolutions_test {

using namespace convolution_networks;

TEST_CASE("Grouped, dilated and same-padded convolutions match PyTorch", "[pytorch]") {
  parity::layers<Separable, Picture>("convolution/separable");
}

TEST_CASE("Conv1d and its pools match PyTorch", "[pytorch]") {
  parity::layers<Sequence, Signal>("convolution/sequence");
}

TEST_CASE("CeilMode matches PyTorch", "[pytorch]") {
  using Ceilings = Sequential<AvgPool2d<Extent{3, 2}, Stride<2>, Padding<1>, CeilMode>,
                              MaxPool2d<Extent{2, 1}, Stride<Extent{2, 3}>, CeilMode>,
                              AvgPool2d<Extent{2, 3}, Stride<2>, CeilMode>>;
  parity::layers<Ceilings, Shape<3, 8, 11>>("convolution/ceilings");
}

}  // namespace convolutions_test
