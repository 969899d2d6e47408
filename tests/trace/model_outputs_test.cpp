// Tests models that return integers beside real numbers, and `predict` of a layer by its name.
#include <array>
#include <cstdint>
#include <tuple>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace model_outputs_test {

using namespace lamina;
using support::Elements;
using support::elements;

using Ids = Of<std::int64_t, Shape<2>>;
using In = Inputs<Named<"x", Shape<3>>, Named<"ids", Ids>>;

struct Next {
  static auto forward(auto ids) { return ids + 1; }
};

struct Mixed {
  static auto forward(auto x, auto ids) {
    auto hidden = layer<"body", Sequential<Linear<3>, Tanh>>(x);
    auto twice = layer<"twice", Linear<3>>(layer<"twice", Linear<3>>(hidden));
    return std::tuple{layer<"next", Next>(ids), twice, ids, 2 * hidden};
  }
};

using MixedModel = support::TestModel<Mixed, In, double>;
static_assert(std::same_as<MixedModel::Output, std::tuple<Ids, Shape<3>, Ids, Shape<3>>>);

auto some_inputs() {
  return std::tuple{support::random_batch<Shape<3>, double>(2),
                    Batch<Shape<2>, Cpu, std::int64_t>{{1, 2}, {30, 40}}};
}

TEST_CASE("A model returns integers from predict, a pass and a Predictor") {
  MixedModel model;
  const auto inputs = some_inputs();
  const auto [next, y, ids, hidden] = model.predict(inputs);
  CHECK(elements(next) == Elements{2, 3, 31, 41});
  CHECK(elements(ids) == Elements{1, 2, 30, 40});

  const auto pass = model.forward(inputs);
  CHECK(elements(std::get<0>(pass.output())) == elements(next));
  CHECK(support::distance(std::get<1>(pass.output()), y) < 1e-14);
  CHECK(elements(std::get<2>(pass.output())) == elements(ids));

  Predictor predictor{model};
  std::array<std::int64_t, 2> one_next{};
  std::array<std::int64_t, 2> one_ids{};
  std::array<double, 3> one_y{};
  std::array<double, 3> one_hidden{};
  predictor(std::get<0>(inputs)[1], std::get<1>(inputs)[1], one_next, one_y, one_ids, one_hidden);
  CHECK(one_next == std::array<std::int64_t, 2>{31, 41});
  CHECK(one_ids == std::array<std::int64_t, 2>{30, 40});
  CHECK(support::distance(one_y, y[1]) < 1e-14);
  CHECK(support::distance(one_hidden, hidden[1]) < 1e-14);
}

TEST_CASE("backward takes gradients for the real outputs only") {
  MixedModel model;
  const auto inputs = some_inputs();
  auto pass = model.forward(inputs);
  const Batch<Shape<3>, Cpu, double> for_y{{1, 2, 3}, {0, 0, 0}};
  const Batch<Shape<3>, Cpu, double> zeros(2);
  model.backward(pass, std::tuple{zeros, for_y});
  CHECK(elements(get_gradient(model, "twice.bias")) == Elements{0, 0, 0});
  CHECK(get_gradient(model, "body.0.bias")(0) != 0);
  model.backward(pass, std::tuple{for_y, zeros});
  CHECK(get_gradient(model, "twice.bias")(0) != 0);
  CHECK_THROWS_WITH(model.backward(pass, std::tuple{for_y, Batch<Shape<3>, Cpu, double>(1)}),
                    Contains("backward needs a gradient of shape [2, 3], not [1, 3]"));
  CHECK(check_gradients(model, inputs) < 1e-7);
}

TEST_CASE("predict reaches a layer inside a traced layer if it is given the shape") {
  const MixedModel model;
  const auto inputs = some_inputs();
  const auto hidden = std::get<3>(model.predict(inputs));
  CHECK(support::distance(2 * model.predict<"body.1", Shape<3>>(inputs), hidden) < 1e-14);
  CHECK(elements(model.predict<"next", Ids>(inputs)) == Elements{2, 3, 31, 41});
  CHECK_THROWS_WITH((model.predict<"body", Shape<4>>(inputs)),
                    Contains("\"body\" gives samples of shape [3], not [4]"));
  CHECK_THROWS_WITH((model.predict<"next", Shape<2>>(inputs)), Contains("another element type"));
  CHECK_THROWS_WITH((model.predict<"head", Shape<3>>(inputs)), Contains("has no layer \"head\""));
  CHECK_THROWS_WITH((model.predict<"twice", Shape<3>>(inputs)), Contains("among the uses"));
}

TEST_CASE("predict finds the type of a layer that gives integers") {
  const support::TestModel<Sequential<Next, Identity>, Ids, double> model;
  const auto ids = std::get<1>(some_inputs());
  const Batch<Shape<2>, Cpu, std::int64_t> next = model.predict<"0">(ids);
  CHECK(elements(next) == Elements{2, 3, 31, 41});
  CHECK(model.predict(ids) == next);
}

struct IsLarge {
  static auto forward(auto ids) { return ids > 10; }
};

struct Twice {
  static auto forward(auto x) { return x + x; }
};

TEST_CASE("Booleans leave a layer as booleans, whose sum is their logical or") {
  const support::TestModel<Sequential<IsLarge, Twice>, Ids, double> model;
  const auto ids = std::get<1>(some_inputs());
  const Batch<Shape<2>, Cpu, bool> large = model.predict<"0">(ids);
  CHECK(elements(large) == Elements{0, 0, 1, 1});
  CHECK(elements(model.predict(ids)) == Elements{0, 0, 1, 1});
}

}  // namespace model_outputs_test
