// Gradients and losses whose squares or sums leave their type's range, although no result does.
#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace extreme_gradients_test {

using namespace lamina;
using namespace support;

using One = Shape<1>;
using Pair = Shape<2>;
template <class T>
using Plane = TestModel<Linear<1, NoBias>, Pair, T>;

// From weights of 0 and a target of -0.5, the gradient of the squared error is the input. Three
// steps are taken from there, since a GPU runs, records and then replays one.
template <class T>
Elements weights_after(T first, T second, double max_norm, double rate = 1) {
  Plane<T> model;
  Trainer trainer{model, MSELoss{}, SGD{.lr = rate}};
  trainer.clip_grad_norm(max_norm);
  for (int step = 0; step < 3; ++step) {
    set_values(model, "weight", {0, 0});
    loss_of(trainer.step(Batch<Pair, Cpu, T>{{first, second}}, Batch<One, Cpu, T>{{T(-0.5)}}));
  }
  return elements(values_of(model, "weight"));
}

TEMPLATE_TEST_CASE("Clipping takes any finite gradient", "", float, double) {
  using T = TestType;
  using Limits = std::numeric_limits<T>;
  const double rounding = 4 * Limits::epsilon();
  CHECK(distance(weights_after<T>(T(2e19), 0, 1), Elements{-1, 0}) < rounding);

  // The last has a norm that is above the largest number.
  for (const T fifth :
       {std::sqrt((Limits::max)()), (Limits::max)() / 64, (Limits::max)() / T(4.5)}) {
    CAPTURE(fifth);
    CHECK(distance(weights_after<T>(3 * fifth, 4 * fifth, 1), Elements{-0.6, -0.8}) < rounding);
    CHECK(distance(weights_after<T>(3 * fifth, 4 * fifth, 0x1p-80, 0x1p80), Elements{-0.6, -0.8}) <
          rounding);
    CHECK(weights_after<T>(fifth, 1, std::numeric_limits<double>::infinity()) ==
          Elements{-double{fifth}, -1});
  }
}

TEMPLATE_TEST_CASE("An updater clips a huge gradient, and refuses one that is not finite", "",
                   float, double) {
  using T = TestType;
  using Limits = std::numeric_limits<T>;
  Plane<T> model;
  set_values(model, "weight", {0, 0});
  Updater updater{model, SGD{.lr = 1}};
  updater.clip_grad_norm(1);
  const auto update = [&](T gradient) {
    auto pass = model.forward(Batch<Pair, Cpu, T>{{1, 1}});
    model.zero_grad();
    model.backward(pass, Batch<One, Cpu, T>{{gradient}});
    updater.update();
  };
  CHECK_THROWS_WITH(update(Limits::infinity()), Contains("a gradient is not finite"));
  CHECK_THROWS_WITH(update(Limits::quiet_NaN()), Contains("a gradient is not finite"));
  update((Limits::max)());
  CHECK(distance(values_of(model, "weight"), Elements(2, -std::sqrt(0.5))) < 4 * Limits::epsilon());
}

// The squared error, with every sample weighted alike.
struct Scaled {
  double factor;

  LossSum compute(const auto& context) const {
    const LossSum plain = MSELoss{}.compute(context);
    context.gradient() *= factor;
    return {.sum = factor * plain.sum, .weight = factor * plain.weight};
  }
};

TEMPLATE_TEST_CASE("Clipping sees gradients whose squares underflow", "", float, double) {
  using T = TestType;
  Plane<T> model;
  set_values(model, "weight", {0, 0});
  Trainer trainer{model, Scaled{std::numeric_limits<T>::min() * 0x1p20}, SGD{.lr = 1}};
  trainer.clip_grad_norm(1);
  trainer.step(Batch<Pair, Cpu, T>{{300, 400}}, Batch<One, Cpu, T>{{T(-0.5)}});
  CHECK(distance(values_of(model, "weight"), Elements{-0.6, -0.8}) < 1e-6);
}

TEST_CASE("The mean of losses whose sum is above the largest float is finite") {
  const Index samples = GENERATE(4, 300);
  Plane<float> model;
  Batch<One> y(samples);
  fill(y, 0x1p63F);
  Trainer trainer{model, MSELoss{}, SGD{}};
  CHECK(loss_of(trainer.step(Batch<Pair>(samples), y)) == 0x1p126);
}

TEST_CASE("RMSprop takes a gradient whose square is above the largest float") {
  Plane<float> model;
  set_values(model, "weight", {0, 0});
  Trainer trainer{model, MSELoss{}, RMSprop{.lr = 0.1}};
  trainer.step(Batch<Pair>{{2e19F, 2}}, Batch<One>{{-0.5F}});
  CHECK(distance(values_of(model, "weight"), Elements{-1, -1}) < 1e-6);
}

}  // namespace extreme_gradients_test
