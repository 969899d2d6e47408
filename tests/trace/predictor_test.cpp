// Tests traced layers in a Predictor, and that neither it nor a training step allocates.
#include <array>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"

namespace traced_predictor_test {

using namespace lamina;
using support::distance;

struct Sampler {
  static inline bool extra = false;

  static auto forward(auto x, auto label) {
    const Tensor<Shape<2>, Cpu, double> offsets{10, 20};
    auto u = layer<"net", Sequential<Linear<5>, Tanh, Dropout<0.5>, Linear<2>>>(x + offsets / 20);
    auto y = layer<"slope", Sequential<Linear<3>, Tanh>>(x);
    if (extra) u *= parameter<"extra", Shape<2>>(Normal{});
    if (is_training()) u *= 2;
    auto z = u + grad(y, x) + randn_like(x) * parameter<"spread", Shape<2>>(Constant{1}) + offsets +
             one_hot<2>(label);
    return std::tuple{z, argmax<1>(y), z > 15};
  }
};

using In = Inputs<Named<"x", Shape<2>>, Named<"label", Of<std::int64_t, Shape<>>>>;
using Network = support::TestModel<Sampler, In, double>;

auto inputs(Index samples) {
  return std::tuple{support::random_batch<Shape<2>, double>(samples),
                    support::cycling_labels(samples, 2)};
}

struct Outputs {
  std::array<double, 2> z{};
  std::array<std::int64_t, 1> best{};
  std::array<bool, 2> large{};
};

TEST_CASE("Call n of a Predictor gives row n of predict, and allocates nothing") {
  const auto batch = inputs(4);
  auto model = std::make_unique<Network>(Seed{5});
  const auto expected = model->predict(batch);
  Predictor predictor{*model};
  model.reset();

  const auto check_row = [&](Predictor<Network>& one, Index row) {
    Outputs y;
    const std::array label{std::get<1>(batch)(row)};
    const std::size_t before = support::allocations();
    one(std::get<0>(batch)[row], label, y.z, y.best, y.large);
    const std::size_t after = support::allocations();
    CHECK(after == before);
    CHECK(distance(y.z, std::get<0>(expected)[row]) < 1e-12);
    CHECK(y.best[0] == std::get<1>(expected)(row));
    CHECK(distance(y.large, std::get<2>(expected)[row]) == 0);
  };
  check_row(predictor, 0);
  check_row(predictor, 1);
  Outputs y;
  CHECK_THROWS_AS(predictor(y.z, std::array<std::int64_t, 1>{2}, y.z, y.best, y.large), Error);
  Predictor copy = predictor;
  check_row(predictor, 2);
  check_row(copy, 2);
  predictor = std::move(copy);
  check_row(predictor, 3);
  predictor.reset();
  check_row(predictor, 0);
}

TEST_CASE("A Predictor never runs another network than its model's") {
  const Network model;
  Sampler::extra = true;
  if constexpr (support::on_cpu) {
    Outputs y;
    Predictor{model}(std::get<0>(inputs(1))[0], std::array<std::int64_t, 1>{0}, y.z, y.best,
                     y.large);
    CHECK(distance(y.z, std::get<0>(model.predict(inputs(1)))) < 1e-12);
  } else {
    CHECK_THROWS_WITH(Predictor{model}, Contains("used other parameters than the model's"));
  }
  Sampler::extra = false;
}

TEST_CASE("check_gradients takes random functions, modes, integer inputs and several outputs") {
  CHECK(check_gradients(Network{}, inputs(3)) < 1e-7);
}

TEST_CASE("A training step with traced layers allocates nothing") {
  Network model;
  const auto loss = [](auto outputs) { return square(std::get<0>(outputs)); };
  Trainer trainer{model, FunctionLoss{loss}, Adam{}};
  const auto large = inputs(16);
  const auto few = inputs(3);
  const auto take_steps = [&] {
    trainer.step(large);
    trainer.step(few);
  };
  // A GPU records the second step of each size.
  for (int i = 0; i < (support::on_cpu ? 1 : 3); ++i) take_steps();
  const std::size_t before = support::allocations();
  take_steps();
  const std::size_t after = support::allocations();
  CHECK(after == before);
}

}  // namespace traced_predictor_test
