// Compares derivatives through the built-in layers with PyTorch's, in `predict`, in a Predictor and
// in training, which differentiates them once more.
#include <cstdint>

#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/trace/grad.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"
#include "trace/grad_networks.hpp"

namespace grad_pytorch_test {

using namespace lamina;
using namespace grad_networks;

template <class Net>
struct First {
  static auto forward(auto x, auto... padding) {
    const auto y = layer<"net", Net>(x, padding...);
    return grad(y * y, x) / 8;
  }
};

template <class Net>
struct FirstAndSecond {
  static auto forward(auto x) {
    const auto slope = First<Net>::forward(x);
    return slope + grad(slope * x, x);
  }
};

// This is a critic's score plus the gradient penalty of WGAN-GP.
struct GradientPenalty {
  using Critic = Sequential<Conv2d<4, 3, Stride<2>, Padding<1>>, LeakyReLU<0.2>, Conv2d<3, 2>, ReLU,
                            MaxPool2d<2>, Flatten, Linear<1>>;

  static auto forward(auto x) {
    const auto score = layer<"critic", Critic>(x);
    const auto slope = grad(score, x);
    const auto excess = sqrt(sum<1, 2, 3>(slope * slope) + 1e-6) - 1;
    return (squeeze<1>(score) + excess * excess) / 4;
  }
};

// The table is also a `parameter`, so the derivative can be taken with respect to it.
struct TableSlope {
  static auto forward(auto tokens) {
    const auto rows = layer<"words", Embedding<7, 3, PaddingIdx<2>>>(tokens);
    const auto table = parameter<"words.weight", Shape<7, 3>>(Normal{});
    return matmul(rows, transpose(grad(rows * rows * rows, table))) / 64;
  }
};

TEST_CASE("Second derivatives through dense layers match PyTorch", "[pytorch]") {
  parity::layers<FirstAndSecond<Dense>, Rows, double>("grad/dense");
}

TEST_CASE("Second derivatives through convolutions and pools match PyTorch", "[pytorch]") {
  parity::layers<FirstAndSecond<Images>, Picture, double>("grad/images");
  parity::layers<FirstAndSecond<Signals>, Signal, double>("grad/signals");
}

TEST_CASE("Derivatives through norms and attention match PyTorch in both modes", "[pytorch]") {
  parity::layers<First<Norms>, Picture, double>("grad/norms");
  parity::layers<First<Encoder<DropoutRate<0>>>, PaddedSequence, double>("grad/encoder");
}

TEST_CASE("A critic trains with a gradient penalty as in PyTorch", "[pytorch]") {
  parity::layers<GradientPenalty, Shape<2, 6, 6>>("grad/penalty");
}

TEST_CASE("The derivative with respect to an embedding's table matches PyTorch", "[pytorch]") {
  // The derivative sums over the batch, so a Predictor's result for one sample is another one.
  parity::Run<Model<TableSlope, Of<std::int64_t, Shape<4>>, support::Tested, double>> run{
      "grad/table"};
  const auto tokens = run.pytorch().get<Batch<Shape<4>, Cpu, std::int64_t>>("x");
  run.pytorch().expect("prediction", parity::values_of(run.model().predict(tokens)));
  run.finish();
}

}  // namespace grad_pytorch_test
