// The code of docs/networks.md.
#include <concepts>
#include <cstdint>
#include <iostream>
#include <lamina/lamina.hpp>
#include <tuple>

namespace manual::networks {
using namespace lamina;

using Block = Residual<Sequential<Conv2d<16, 3, Padding<1>, NoBias>, BatchNorm2d<>, ReLU>>;
using Net = Sequential<Conv2d<16, 3, Stride<2>>, Repeat<3, Block>, AdaptiveAvgPool2d<1>, Flatten,
                       Linear<10>>;

void summary() {
  Model<Net, Shape<3, 32, 32>> model{Seed{1}};
  static_assert(std::same_as<decltype(model)::Output, Shape<10>>);
  std::cout << model.summary();
}

using UNet = Graph<Node<"down", Conv2d<8, 3, SamePadding>>,
                   Node<"bottom", Sequential<MaxPool2d<2>, Conv2d<8, 3, SamePadding>, Upsample<2>>>,
                   Node<"skip", Concat<>, "down", "bottom">, Node<"up", Conv2d<2, 1>>>;
static_assert(std::same_as<Model<UNet, Shape<3, 8, 8>>::Output, Shape<2, 8, 8>>);

using Sentence = Inputs<Named<"tokens", Of<std::int64_t, Shape<64>>>,
                        Named<"length", Of<std::int64_t, Shape<>>>>;
using Tagger = Sequential<Embedding<1000, 32>, LSTM<16, Bidirectional>, Dropout<0.25>,
                          Residual<LSTM<16, Bidirectional>>, Linear<5>>;
static_assert(std::same_as<Model<Tagger, Sentence>::Output, Shape<64, 5>>);

using Detector = Graph<Node<"body", Linear<32>>, Node<"kind", Linear<10>>,
                       Node<"box", Linear<4>, "body">, Outputs<"kind", "box">>;

void several_outputs(const Batch<Shape<16>>& x, const Labels& labels,
                     const Batch<Shape<4>>& boxes) {
  Model<Detector, Shape<16>> model;
  Trainer trainer{model, Losses{CrossEntropyLoss{}, Weighted{MSELoss{}, 0.3}}, Adam{}};
  trainer.step(x, std::tuple{labels, boxes});
  const auto [kind, box] = model.predict(x);
  std::cout << kind << box;
}

using Tower = Sequential<Linear<8>, Tanh>;
using Siamese = Graph<Node<"left", Tower, "a">, Node<"right", Shared<"left">, "b">,
                      Node<"both", Multiply, "left", "right">>;
using Tied =
    Graph<Node<"encode", Linear<64>>, Node<"code", ReLU>, Node<"decode", Transposed<"encode">>>;
using Both = Inputs<Named<"a", Shape<4>>, Named<"b", Shape<4>>>;
static_assert(Model<Siamese, Both>::parameter_count == 4 * 8 + 8);
static_assert(Model<Tied, Shape<4>>::parameter_count == 4 * 64 + 64 + 4);

void initialisers(Model<Detector, Shape<16>>& model) {
  initialize(model, "*",
             KaimingNormal{.mode = FanMode::fan_out, .nonlinearity = Nonlinearity::relu});
  initialize(model, "*.bias", Constant{0});
}

}  // namespace manual::networks
