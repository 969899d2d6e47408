// Each name is a case of tests/interop/cases/convolution.py.
#include <algorithm>
#include <concepts>

#include "lamina/layers/pooling_1d.hpp"
#include "lamina/layers/transposed_convolution.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace convolutions_test {

using namespace lamina;

using Picture = Shape<4, 7, 9>;
using Separable =
    Sequential<Conv2d<8, 3, Stride<2>, Padding<1>, Groups<4>, NoBias>, BatchNorm2d<>,
               Conv2d<8, Extent{2, 4}, SamePadding, Dilation<Extent{3, 1}>, Groups<8>>, Tanh,
               Conv2d<6, 2, Stride<Extent{1, 2}>, Padding<Extent{0, 1}>, Dilation<2>, Groups<2>>,
               BatchNorm2d<>>;

using Signal = Shape<3, 26>;
using Sequence =
    Sequential<Conv1d<4, 4, SamePadding>, BatchNorm1d<>, MaxPool1d<3, Stride<2>, CeilMode>,
               Conv1d<6, 3, Stride<2>, Padding<2>, Dilation<3>, Groups<2>, NoBias>, Tanh,
               AvgPool1d<3, Stride<2>, Padding<1>, CeilMode>, AdaptiveAvgPool1d<3>>;

using Code = Shape<4, 2, 3>;
using Decoder = Sequential<
    ConvTranspose2d<4, Extent{3, 2}, Stride<2>, Padding<Extent{1, 0}>, OutputPadding<Extent{1, 0}>>,
    BatchNorm2d<>, Tanh,
    ConvTranspose2d<6, 2, Padding<1>, OutputPadding<Extent{0, 2}>, Dilation<Extent{1, 3}>,
                    Groups<2>>,
    ConvTranspose2d<3, Extent{4, 1}, Stride<Extent{2, 1}>, Padding<Extent{1, 2}>, Groups<3>,
                    NoBias>>;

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

TEST_CASE("ConvTranspose2d matches PyTorch", "[pytorch]") {
  parity::layers<Decoder, Code>("convolution/decoder");
  parity::initialisation<Decoder, Code>("convolution/decoder_initialisation");
}

TEST_CASE("A convolution tied to its transpose matches PyTorch", "[pytorch]") {
  using Tied = Graph<Node<"encode", Conv1d<6, 3, Stride<2>, Groups<3>>>, Node<"code", Tanh>,
                     Node<"decode", Transposed<"encode">>>;
  parity::layers<Tied, Signal>("convolution/tied");
}

TEST_CASE("Every kind of convolution has the right gradients") {
  // Each element costs two passes, which the emulator makes slow.
  constexpr GradientCheckOptions options{.max_elements = support::on_cpu ? 256 : 4};
  CHECK(check_gradients<Separable, Picture, support::Tested>(options) < 1e-6);
  CHECK(check_gradients<Sequence, Signal, support::Tested>(options) < 1e-6);
  CHECK(check_gradients<Decoder, Code, support::Tested>(options) < 1e-6);
}

using detail::BoundLayer;

// Whether the transpose leads back to the input, with the same weight and a bias for that input.
template <class Layer, class In>
constexpr bool reverses() {
  using Forward = BoundLayer<Layer, In>;
  using Back = typename Forward::template Transpose<true>;
  const Parameter& own = Forward::parameters[0];
  const Parameter& tied = Back::parameters[0];
  return std::same_as<typename Back::Output, In> &&
         std::ranges::equal(own.shape.values(), tied.shape.values()) &&
         std::ranges::equal(own.order.values(), tied.order.values()) &&
         Back::parameters[1].shape.product() == In::extents[0];
}

// A template, since nvcc cannot spell these types for the host compiler.
template <class Layer, class In, class Other>
constexpr bool transposes_to() {
  using Forward = BoundLayer<Layer, In>;
  return std::same_as<typename Forward::template Transpose<true>,
                      BoundLayer<Other, typename Forward::Output>>;
}

TEST_CASE("A convolution's transpose can share its weight") {
  using Strided = Conv2d<6, 2, Stride<2>, Groups<2>>;
  STATIC_REQUIRE(reverses<Strided, Picture>());
  STATIC_REQUIRE(reverses<Conv1d<4, 4, SamePadding>, Signal>());
  // So the comparison of ConvTranspose2d with PyTorch covers it too.
  using Spreading = ConvTranspose2d<4, 2, Stride<2>, Groups<2>, OutputPadding<1>>;
  STATIC_REQUIRE(transposes_to<Strided, Picture, Spreading>());
}

}  // namespace convolutions_test
