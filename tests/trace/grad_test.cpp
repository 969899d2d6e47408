// Tests what `grad` and `detach` mean, and what `grad` refuses.
#include "lamina/trace/grad.hpp"

#include <cmath>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"

namespace grad_test {

using namespace lamina;
using namespace support;

using Pair = Shape<2>;

struct Derivatives {
  static auto forward(auto x) {
    const auto inner = 3 * x;
    const auto curve = layer<"curve", Tanh>(inner);
    const auto line = layer<"line", Linear<1>>(x);
    const auto weight = parameter<"line.weight", Shape<1, 2>>(Normal{});
    return std::tuple{grad(curve, inner),
                      grad(grad(grad(curve, x), x), x),
                      grad(grad(line, x), x),
                      0 * x + grad(line * line, weight),
                      grad(x * detach(x * x), x),
                      grad(detach(curve), x),
                      grad(x, x)};
  }
};

TEST_CASE("grad nests, and takes an input, an intermediate value or a parameter") {
  TestModel<Derivatives, Pair, double> model;
  set_values(model, "line.weight", {2, -1});
  set_values(model, "line.bias", {0.5});
  const Batch<Pair, Cpu, double> x{{0.25, -0.5}, {1, 2}};
  const auto [by_inner, third, of_line, by_weight, partly_detached, detached, own] =
      model.predict(x);

  for (Index i = 0; i < x.size(); ++i) {
    const double t = std::tanh(3 * x.data()[i]);
    CHECK(by_inner.data()[i] == Approx(1 - t * t).epsilon(1e-9));
    CHECK(third.data()[i] == Approx(27 * (1 - t * t) * (6 * t * t - 2)).epsilon(1e-9));
  }
  CHECK(elements(of_line) == Elements{0, 0, 0, 0});
  // The line's values are 1.5 and 0.5, and the derivative sums over the batch.
  CHECK(elements(by_weight) == Elements{1.75, 0.5, 1.75, 0.5});
  CHECK(elements(partly_detached) == Elements{0.0625, 0.25, 1, 4});
  CHECK(elements(detached) == Elements{0, 0, 0, 0});
  CHECK(elements(own) == Elements{1, 1, 1, 1});
  CHECK(std::get<1>(model.predict(Batch<Pair, Cpu, double>(0))).size() == 0);
}

// This layer has the name of a built-in one, but another function.
struct Impostor {
  static constexpr std::string_view name = "ReLU";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static void forward(const auto& context) { copy(context.input(), context.output()); }
    static void backward(const auto& /*context*/) {}
  };
};

struct Cube {
  static constexpr std::string_view name = "SiLU";

  LAMINA_HOST_DEVICE auto operator()(auto x) const { return x * x * x; }
};

enum class Mistake : std::uint8_t { none, unrelated, users_layer, elementwise, recurrent };

// One type of model makes every mistake, which saves compile time.
struct Mistaken {
  static inline Mistake mistake = Mistake::none;

  static auto forward(auto x) {
    const auto copied = layer<"copy", Impostor>(x);
    const auto cubed = layer<"body", Sequential<Tanh, ElementwiseLayer<Cube>>>(x);
    const auto states = layer<"rnn", Sequential<Reshape<2, 1>, GRU<1>>>(x);
    if (mistake == Mistake::unrelated) return grad(x * x, 2 * x);
    if (mistake == Mistake::users_layer) return grad(copied, x);
    if (mistake == Mistake::elementwise) return grad(cubed, x);
    if (mistake == Mistake::recurrent) return grad(states, x);
    // None of these layers is between the two values, so none needs a rule.
    return grad(copied * copied, copied) + grad(x * detach(cubed), x);
  }
};

TEST_CASE("grad refuses an unrelated value, and names a layer that it has no rule for") {
  const auto build = [](Mistake mistake) {
    Mistaken::mistake = mistake;
    return TestModel<Mistaken, Pair, double>{};
  };
  CHECK_THROWS_WITH(build(Mistake::unrelated), Contains("needs a y that was computed from x"));
  CHECK_THROWS_WITH(build(Mistake::users_layer),
                    Contains("through ReLU (layer \"copy\")") && Contains("forward function"));
  CHECK_THROWS_WITH(build(Mistake::elementwise), Contains("through SiLU (layer \"body.1\")"));
  CHECK_THROWS_WITH(build(Mistake::recurrent), Contains("through GRU (layer \"rnn.1\")"));

  const auto y = build(Mistake::none).predict(Batch<Pair, Cpu, double>{{0, 1}});
  CHECK(distance(y, Elements{0, 2 + std::pow(std::tanh(1.0), 3)}) < 1e-14);
}

struct Saliency {
  static inline bool with_norm = false;

  static auto forward(auto x) {
    auto y = layer<"net", Sequential<Linear<2>, Dropout<0.25>, Tanh>>(x);
    if (with_norm) y = layer<"norm", BatchNorm1d<>>(y);
    return grad(y * y, x);
  }
};

TEST_CASE("Micro-batches do not change grad through dropout, and are refused for a batch norm") {
  const auto train = [](bool with_norm, Index micro_batches) {
    Saliency::with_norm = with_norm;
    TestModel<Saliency, Pair, double> model;
    const auto x = random_batch<Pair, double>(9);
    loss_of(Trainer{model, MSELoss{}, SGD{.lr = 1}}.step(x, x, {.micro_batches = micro_batches}));
    return elements(model.parameters());
  };
  CHECK(distance(train(false, 3), train(false, 1)) < 1e-14);
  CHECK_THROWS_WITH(train(true, 3), Contains("grad through a batch norm"));
}

}  // namespace grad_test
