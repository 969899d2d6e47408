#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <tuple>
#include <vector>

#include "lamina/layers/attention/multihead_attention.hpp"
#include "lamina/network/transformer.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace attention_test {

using namespace lamina;
using namespace support;

using Sequence = Shape<5, 6>;
using Padded = Inputs<Named<"x", Sequence>, Named<"padding", Of<std::uint8_t, Shape<5>>>>;
using Dropping = TestModel<MultiheadAttention<2, DropoutRate<0.25>>, Sequence>;

TEST_CASE("MultiheadAttention matches PyTorch, even where a query sees no key", "[pytorch]") {
  parity::layers<MultiheadAttention<2, Causal>, Padded>("attention/causal_padded");
  parity::initialisation<MultiheadAttention<2, Causal>, Padded>("attention/initialisation");
}

TEST_CASE("TransformerEncoderLayer matches PyTorch", "[pytorch]") {
  using Plain = TransformerEncoderLayer<2, 9, DropoutRate<0>>;
  using Changed = TransformerEncoderLayer<3, 9, NoBias, WithActivation<GELU<>>, NormFirst, Causal,
                                          Eps<0.01>, DropoutRate<0>>;
  // The second names its source, so it gets no mask.
  parity::layers<Graph<Node<"0", Plain>, Node<"1", Changed, "0">>, Padded>("attention/encoders");
}

using Decoders =
    Graph<Node<"plain", TransformerDecoderLayer<2, 9, DropoutRate<0>>, "x", "memory", "padding",
               "unused">,
          Node<"changed",
               TransformerDecoderLayer<3, 9, NoBias, WithActivation<GELU<>>, NormFirst, Causal,
                                       Eps<0.01>, DropoutRate<0>>,
               "plain", "memory">,
          Node<"rms", RMSNorm<Eps<0.1>>, "changed">, Node<"whole", RMSNorm<Dim<1>, NoAffine>>,
          Node<"channels", Permute<2, 1>>, Node<"groups", GroupNorm<2>>>;
template <Index Queries, Index Keys>
using TwoSequences = Inputs<Named<"x", Shape<Queries, 6>>, Named<"memory", Shape<Keys, 6>>,
                            Named<"padding", Of<std::uint8_t, Shape<Queries>>>,
                            Named<"unused", Of<std::uint8_t, Shape<Keys>>>>;

TEST_CASE("TransformerDecoderLayer and the norms match PyTorch at dynamic lengths", "[pytorch]") {
  parity::Run<TestModel<Decoders, TwoSequences<dynamic, dynamic>>> run{"transformers/decoders"};
  run.forward_and_backward();
}

TEST_CASE("NaN in the padding of a memory reaches no result") {
  std::tuple x{random_batch<Shape<4, 6>>(1), random_batch<Shape<7, 6>>(1),
               Batch<Shape<4>, Cpu, std::uint8_t>(1), Batch<Shape<7>, Cpu, std::uint8_t>(1)};
  std::get<3>(x)(0, 2) = 1;
  // The second decoder has no mask, so only the first is run.
  const TestModel<Decoders, TwoSequences<4, 7>> model;
  const auto expected = model.predict<"plain">(x);
  std::get<1>(x)(0, 2, 3) = std::numeric_limits<float>::quiet_NaN();
  CHECK(distance(model.predict<"plain">(x), expected) < 1e-6);
}

TEST_CASE("TransformerDecoderLayer and RMSNorm match PyTorch", "[pytorch]") {
  parity::layers<Decoders, TwoSequences<4, 7>>("transformers/decoders");
}

TEST_CASE(
    "TransformerEncoderLayer has PyTorch's four dropouts, and the right gradients with them") {
  using Net = TransformerEncoderLayer<2, 4, Causal, WithActivation<Tanh>>;
  const TestModel<Net, Padded, double> model;
  std::vector<std::string> dropping;
  for (const detail::OpNode& step : detail::Access::plans(model).graph.nodes) {
    if (step.layer->traits.dropout == 0.1) dropping.push_back(step.path);
  }
  CHECK(dropping == std::vector<std::string>{"self_attn", "dropout1", "dropout", "dropout2"});

  // Checkpoints hold these, so they must never change.
  std::string steps;
  for (const detail::OpNode& step : detail::Access::plans(model).graph.nodes) {
    steps += detail::text(step.path, ' ', step.layer->name,
                          detail::stored_text(step.layer->arguments), "; ");
  }
  CHECK(steps ==
        "self_attn MultiheadAttention(2, causal, dropout = 0.1); dropout1 Dropout(0.1); "
        "add1 Add(); norm1 LayerNorm(eps = 1e-05); linear1 Linear(4); activation Tanh(); "
        "dropout Dropout(0.1); linear2 Linear(6); dropout2 Dropout(0.1); add2 Add(); "
        "norm2 LayerNorm(eps = 1e-05); ");

  const Batch<Shape<5>, Cpu, std::uint8_t> padding{{0, 0, 0, 0, 1}, {1, 0, 1, 0, 0}};
  const std::tuple x{random_batch<Sequence, double>(2), padding};
  CHECK(check_gradients(model, x, {.max_elements = on_cpu ? 256 : 4}) < 1e-6);
}

TEST_CASE("Attention drops weights in training, by the sample's place and at the present rate") {
  const Dropping start;
  const auto x = random_batch<Sequence>(3);
  const auto exact = start.predict(x);

  Dropping model = start;
  const auto y = model.forward(x).output().to<Cpu>();
  CHECK(distance(y, exact) > 0.01);
  CHECK(distance(model.forward(x).output(), y) > 0.01);
  model = start;
  CHECK(distance(model.forward(x.slice(0, 2)).output(), y.slice(0, 2)) < 1e-6);

  model.set_dropout("*", 0);
  CHECK(distance(model.forward(x).output(), exact) < 1e-6);
  model.set_dropout("*", 1);
  CHECK(distance(model.forward(x).output(), Elements(3 * Sequence::size)) == 0);
}

TEST_CASE("Attention's dropout keeps the mean of its output") {
  constexpr Index copies = on_cpu ? 4000 : 250;
  Dropping model;
  const auto one = random_batch<Sequence>(1);
  Batch<Sequence> x(copies);
  for (Index i = 0; i < copies; ++i) std::ranges::copy(one, x[i].begin());
  const Elements y = elements(model.forward(x).output());
  Elements mean(Sequence::size);
  for (std::size_t i = 0; i < y.size(); ++i) mean[i % mean.size()] += y[i] / copies;
  const auto exact = model.predict(one);
  CHECK(distance(mean, exact) < 0.1 * distance(exact, Elements(mean.size())));
}

TEST_CASE("Freezing some of attention's parameters changes no other gradient") {
  const auto x = random_batch<Sequence>(2);
  const auto gradients = [&](const char* frozen) {
    Dropping model;
    if (frozen != nullptr) model.freeze(frozen);
    auto pass = model.forward(x);
    model.backward(pass, x);
    return elements(model.gradients());
  };
  Elements sum = gradients("in_proj*");
  const Elements rest = gradients("out_proj*");
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += rest[i];
  CHECK(sum == gradients(nullptr));
}

}  // namespace attention_test
