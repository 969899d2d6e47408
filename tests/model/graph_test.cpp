// Graphs: their names and wiring, several outputs, and shared parameters.
#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace graph_test {

using namespace lamina;
using namespace support;

using Row = Shape<4>;
using Names = std::vector<std::string>;
using Tower = Sequential<Linear<4>, BatchNorm1d<>, Tanh>;
using Pair = Inputs<Named<"a", Row>, Named<"b", Row>>;
using Siamese = Graph<Node<"left", Tower, "a">, Node<"right", Shared<"left">, "b">,
                      Node<"both", Multiply, "left", "right">>;
using TwoHeads = Graph<Node<"body", Sequential<Linear<4>, Tanh>>, Node<"head", Linear<3>>,
                       Outputs<"head", "body">>;

TEST_CASE("A graph computes what the same Residual does") {
  using Skip = Graph<Node<"body", Linear<4>>, Node<"sum", Add, "body", "input">>;
  const TestModel<Skip, Row> graph;
  const TestModel<Residual<Linear<4>>, Row> residual;
  const auto x = random_batch<Row>(5);
  REQUIRE(names_in(graph) == names_in(residual));
  REQUIRE(elements(graph.predict(x)) == elements(residual.predict(x)));
}

TEST_CASE("A graph's inputs have the model's names, and their positions in a nested graph") {
  using Inner = Graph<Node<"second", Tanh, "input1">, Node<"both", Multiply, "input", "second">>;
  const TestModel<Sequential<Graph<Node<"inner", Inner, "b", "a">>>, Pair> model;
  const auto a = random_batch<Row>(3, 1);
  const auto b = random_batch<Row>(3, 2);
  REQUIRE(distance(model.predict(std::tuple{a, b}), b * tanh(a)) < 1e-6);
}

TEST_CASE("Several outputs come as a tuple from predict, a pass and a Predictor") {
  TestModel<TwoHeads, Row> model;
  STATIC_REQUIRE(std::same_as<decltype(model)::Output, std::tuple<Shape<3>, Row>>);
  const auto x = random_batch<Row>(5);
  const auto [head, body] = model.predict(x);
  const auto pass = model.forward(x);
  REQUIRE(distance(std::get<0>(pass.output()), head) < 1e-6);
  REQUIRE(distance(std::get<1>(pass.output()), body) < 1e-6);

  Tensor<Shape<3>> first;
  Tensor<Row> second;
  Predictor{model}(x[2], first, second);
  REQUIRE(distance(first, head[2]) < 1e-6);
  REQUIRE(distance(second, body[2]) < 1e-6);
}

TEST_CASE("An output that later nodes read too gets both gradients") {
  CHECK(check_gradients<TwoHeads, Row, Tested>() < 1e-6);
  using Twice = Graph<Node<"x", Linear<4>>, Outputs<"x", "input", "x">>;
  CHECK(check_gradients<Twice, Row, Tested>() < 1e-6);
}

TEST_CASE("Any node's output can be read by its path, as it was before any fusion") {
  TestModel<TwoHeads, Row> model;
  const auto x = random_batch<Row>(5);
  const Batch<Row> before = model.predict<"body.0">(x);
  const Batch<Row> after = model.predict<"body">(x);
  REQUIRE(distance(after, std::get<1>(model.predict(x))) < 1e-6);
  REQUIRE(distance(tanh(before), after) < 1e-6);
  REQUIRE(elements(model.predict<"head">(x)) == elements(std::get<0>(model.predict(x))));

  using Long = Sequential<Repeat<12, Identity>, Flatten>;
  using Start = detail::InputValuesOf<Shape<2, 2>, float>;
  STATIC_REQUIRE(detail::path_search<Long, Start, "0.11">.rank == 2);
  STATIC_REQUIRE(detail::path_search<Long, Start, "1">.rank == 1);
  STATIC_REQUIRE_FALSE(detail::path_search<Long, Start, "0.12">.found);
  STATIC_REQUIRE_FALSE(detail::path_search<Long, Start, "1.0">.found);
}

TEST_CASE("A shared tower is stored and counted once, and gets the sum of both gradients") {
  using Separate = Graph<Node<"left", Tower, "a">, Node<"right", Tower, "b">,
                         Node<"both", Multiply, "left", "right">>;
  TestModel<Siamese, Pair, double> shared;
  TestModel<Separate, Pair, double> separate;
  STATIC_REQUIRE(decltype(shared)::parameter_count == 28);
  REQUIRE(names_in(shared).size() == 7);
  REQUIRE_THAT(shared.summary(), Contains("right.0") && Contains(" 28 "));
  set_values(separate, "right.0.weight", values_of(shared, "left.0.weight"));
  set_values(separate, "right.0.bias", values_of(shared, "left.0.bias"));

  const std::tuple x{random_batch<Row, double>(5, 1), random_batch<Row, double>(5, 2)};
  const auto dy = random_batch<Row, double>(5, 3);
  auto one = shared.forward(x);
  auto two = separate.forward(x);
  shared.backward(one, dy);
  separate.backward(two, dy);
  const Index size = shared.gradients().size();
  const auto both = separate.gradients();
  REQUIRE(distance(shared.gradients(), both.slice(0, size) + both.slice(size, 2 * size)) < 1e-12);
}

TEST_CASE("A Predictor does not fold a batch norm into weights that are used twice") {
  using Net =
      Graph<Node<"dense", Linear<4>>, Node<"norm", BatchNorm1d<>>, Node<"again", Shared<"dense">>>;
  TestModel<Net, Row> model;
  set_values(model, "norm.running_var", {4, 9, 16, 25});
  const auto x = random_batch<Row>(1);
  Tensor<Row> y;
  Predictor{model}(x[0], y);
  REQUIRE(distance(y, model.predict(x)) < 1e-6);
}

TEST_CASE("A transposed node has a bias of its own, even inside a shared graph") {
  using Tied =
      Graph<Node<"encode", Linear<3>>, Node<"code", Tanh>, Node<"decode", Transposed<"encode">>>;
  using Twice = Graph<Node<"first", Tied>, Node<"second", Shared<"first">>>;
  STATIC_REQUIRE(Model<Twice, Row>::parameter_count == 12 + 3 + 4);
  REQUIRE(names_in(TestModel<Twice, Row, double>{}) ==
          Names{"first.encode.weight", "first.encode.bias", "first.decode.bias"});
  CHECK(check_gradients<Twice, Row, Tested>() < 1e-6);
}

TEST_CASE("What no output depends on has no gradient, and is not updated") {
  using Net = Graph<Node<"dead", Linear<4>, "b">, Node<"live", Linear<4>, "a">>;
  TestModel<Net, Pair, double> model;
  const std::tuple x{random_batch<Row, double>(2), random_batch<Row, double>(2)};
  CHECK(check_gradients(model, x) < 1e-6);
  const auto before = values_of(model, "dead.weight");
  Updater{model, SGD{.lr = 0.5, .weight_decay = 1}}.update();
  REQUIRE(values_of(model, "dead.weight") == before);
  REQUIRE(values_of(model, "live.weight") != values_of(decltype(model){}, "live.weight"));
}

TEST_CASE("Repeat gives every repetition the inputs after the first") {
  const TestModel<Repeat<3, Add>, Pair> model;
  const auto a = random_batch<Row>(3, 1);
  const auto b = random_batch<Row>(3, 2);
  REQUIRE(distance(model.predict(std::tuple{a, b}), a + 3 * b) < 1e-5);
}

TEST_CASE("A language model streams a token at a time, and a copy goes on from the same state") {
  using Net = Sequential<Embedding<5, 4>, Residual<GRU<4>>, LayerNorm<>, Linear<3>, Softmax<>>;
  const TestModel<Net, Of<std::int64_t, Shape<3>>> model;
  const Batch<Shape<3>, Cpu, std::int64_t> tokens{{4, 0, 2}};
  const auto expected = model.predict(tokens);
  Predictor stream{model, Streaming{}};
  const auto error_at = [&](auto& predictor, Index step) {
    Tensor<Shape<3>> y;
    predictor(std::array{tokens(0, step)}, y);
    return distance(y, expected[0][step]);
  };
  REQUIRE(error_at(stream, 0) < 1e-6);
  REQUIRE(error_at(stream, 1) < 1e-6);
  auto fork = stream;
  stream.reset();
  REQUIRE(error_at(stream, 0) < 1e-6);
  Tensor<Shape<3>> unused;
  REQUIRE_THROWS_WITH(fork(std::array<std::int64_t, 1>{5}, unused), Contains("token 5"));
  REQUIRE(error_at(fork, 2) < 1e-6);
}

}  // namespace graph_test
