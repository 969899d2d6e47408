// Each name is a case of tests/interop/cases/convolution.py.
#include <algorithm>
#include <concepts>

#include "layers/convolution_networks.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace transposed_convolution_test {

using namespace convolution_networks;

TEST_CASE("ConvTranspose2d matches PyTorch", "[pytorch]") {
  parity::layers<Decoder, Code>("convolution/decoder");
  parity::initialisation<Decoder, Code>("convolution/decoder_initialisation");
}

TEST_CASE("A convolution tied to its transpose matches PyTorch", "[pytorch]") {
  using Tied = Graph<Node<"encode", Conv1d<6, 3, Stride<2>, Groups<3>>>, Node<"code", Tanh>,
                     Node<"decode", Transposed<"encode">>>;
  parity::layers<Tied, Signal>("convolution/tied");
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

}  // namespace transposed_convolution_test
