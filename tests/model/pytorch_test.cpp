// Each name is a case of tests/interop/cases/graphs.py, which holds the same network in PyTorch.
#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace model_pytorch_test {

using namespace lamina;

using Picture = Shape<2, 4, 4>;
using Step = Sequential<Conv2d<2, 3, Padding<1>>, Tanh>;

TEST_CASE("A Siamese network trains as PyTorch's does", "[pytorch]") {
  using Net = Graph<Node<"left", Sequential<Linear<4>, Tanh, BatchNorm1d<Eps<0.1>>>, "a">,
                    Node<"right", Shared<"left">, "b">, Node<"both", Add, "left", "right">>;
  parity::layers<Net, Inputs<Named<"a", Shape<4>>, Named<"b", Shape<4>>>>("graphs/siamese");
}

TEST_CASE("A tied autoencoder trains as PyTorch's does", "[pytorch]") {
  using Net =
      Graph<Node<"conv", Conv2d<3, 3, Stride<2>>>, Node<"flat", Flatten>, Node<"dense", Linear<5>>,
            Node<"code", Tanh>, Node<"undense", Transposed<"dense">>,
            Node<"image", Sequential<ReLU, Reshape<3, 2, 2>>>, Node<"unconv", Transposed<"conv">>>;
  parity::layers<Net, Shape<2, 6, 5>>("graphs/tied");
}

TEST_CASE("A U-Net trains as PyTorch's does", "[pytorch]") {
  using Net = Graph<Node<"down", Step>, Node<"bottom", Sequential<MaxPool2d<2>, Step, Upsample<2>>>,
                    Node<"skip", Concat<>, "down", "bottom">, Node<"up", Step>>;
  parity::layers<Net, Picture>("graphs/u_net");
}

TEST_CASE("A dense block trains as PyTorch's does", "[pytorch]") {
  using Net = Graph<Node<"first", Step>, Node<"both", Concat<>, "input", "first">,
                    Node<"second", Step>, Node<"all", Concat<>, "input", "first", "second">>;
  parity::layers<Net, Picture>("graphs/dense_block");
}

}  // namespace model_pytorch_test
