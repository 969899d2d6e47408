// Padded sequences in networks of several layers. The names are cases of
// tests/interop/cases/padding.py.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <tuple>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace padding_test {

using namespace lamina;
using namespace support;

using Steps = Shape<4, 6>;
using WithLengths = Inputs<Named<"x", Steps>, Named<"padding", Of<std::int64_t, Shape<>>>>;
using WithMask = Inputs<Named<"x", Steps>, Named<"padding", Of<std::uint8_t, Shape<4>>>>;
using BiLstm = LSTM<3, Bidirectional>;
using Encoder = TransformerEncoderLayer<2, 6, DropoutRate<0>>;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr float infinity = std::numeric_limits<float>::infinity();

// Layers come before the one that takes the padding, and a residual goes round it.
template <class L>
using Wrapped = Graph<Node<"before", Sequential<Linear<6>, LayerNorm<>>, "x">,
                      Node<"body", L, "before", "padding">, Node<"sum", Add, "body", "x">>;

// Two samples, of 2 and 3 steps.
Batch<Steps> padded_with(float value) {
  auto x = random_batch<Steps>(2);
  fill(x[0].slice(2, 4), value);
  x(1, 3, 1) = value;
  return x;
}

template <concepts::Model M>
void check_padding_counts_as_zeros(const auto& padding) {
  const Batch<Shape<4>, Cpu, std::int64_t> labels{{1, 5, -100, -100}, {0, 2, 3, -100}};
  const auto trained_on = [&](const Batch<Steps>& x) {
    M model;
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5}};
    loss_of(trainer.step(std::tuple{x, padding}, labels));
    return elements(model.parameters());
  };
  const auto input_gradient = [&](const Batch<Steps>& x) {
    M model;
    auto pass = model.forward(std::tuple{x, padding}, {.input_gradient = true});
    model.backward(pass, padded_with(1));
    return elements(pass.input_gradient());
  };
  const M model;
  const auto zeros = padded_with(0);
  REQUIRE(trained_on(zeros) != elements(model.parameters()));
  for (const float value :
       {not_a_number, infinity, -infinity, std::numeric_limits<float>::lowest(), 2e19F}) {
    const auto x = padded_with(value);
    CHECK(trained_on(x) == trained_on(zeros));
    CHECK(input_gradient(x) == input_gradient(zeros));
    CHECK(model.predict(std::tuple{x, padding}) == model.predict(std::tuple{zeros, padding}));
  }

  auto spoilt = zeros;
  spoilt(1, 2, 0) = not_a_number;
  CHECK_THROWS_WITH(trained_on(spoilt), Contains("the loss is nan"));
}

TEST_CASE("Each layer of a Sequential gets the lengths or the mask", "[pytorch]") {
  SECTION("lengths") { parity::layers<Sequential<BiLstm, BiLstm>, WithLengths>("padding/lstms"); }
  SECTION("mask") { parity::layers<Sequential<Encoder, Encoder>, WithMask>("padding/encoders"); }
}

TEST_CASE("A NaN, an infinity or a huge value under a mask counts as zero") {
  const Batch<Shape<4>, Cpu, std::uint8_t> mask{{0, 0, 1, 255}, {0, 0, 0, 1}};
  check_padding_counts_as_zeros<TestModel<Wrapped<Encoder>, WithMask>>(mask);
}

TEST_CASE("A NaN, an infinity or a huge value past a length counts as zero") {
  check_padding_counts_as_zeros<TestModel<Wrapped<BiLstm>, WithLengths>>(Labels{2, 3});
}

}  // namespace padding_test
