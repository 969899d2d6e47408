#include "layers/convolution_networks.hpp"
#include "support/catch.hpp"

namespace convolution_gradients_test {

using namespace convolution_networks;

TEST_CASE("Every kind of convolution has the right gradients") {
  // Each element costs two passes, which the emulator makes slow.
  constexpr GradientCheckOptions options{.max_elements = support::on_cpu ? 256 : 4};
  CHECK(check_gradients<Separable, Picture, support::Tested>(options) < 1e-6);
  CHECK(check_gradients<Sequence, Signal, support::Tested>(options) < 1e-6);
  CHECK(check_gradients<Decoder, Code, support::Tested>(options) < 1e-6);
}

}  // namespace convolution_gradients_test
