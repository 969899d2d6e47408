// The parts that the manual shows a user writing, and the built-in optimisers under such a loss.
#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "train/manual.hpp"

#if defined(LAMINA_CUDA_EMULATED)
#include "support/cuda/emulator.hpp"
#endif

namespace own_parts_test {

using namespace lamina;
using namespace manual;
using namespace support;

// With a momentum of 1 it steps by the rate times the sum of all gradients so far.
constexpr HeavyBall cumulative{.momentum = 1};

// With inputs of 1, every gradient is 1.
using Net = TestModel<Residual<Linear<3>, Linear<3>>, Shape<2>>;

void require_moves(auto optimizer, const std::vector<float>& moves) {
  Net model;
  Trainer trainer{model, Total{}, optimizer};
  for (const float move : moves) {
    const Net before = model;
    trainer.step(Batch<Shape<2>>{{1, 1}, {1, 1}}, Labels(2));
    for (const std::string& name : names_in(model)) {
      auto expected = values_of(before, name);
      for (float& value : expected) value += move;
      REQUIRE(distance(values_of(model, name), expected) < 1e-6);
    }
  }
}

TEST_CASE("With a gradient of 1, Adam moves every tensor by its rate each step") {
  require_moves(Adam{.lr = 0.1}, {-0.1F, -0.1F, -0.1F});
}

TEST_CASE("A user's optimiser keeps its state between steps") {
  require_moves(cumulative, {-0.1F, -0.2F, -0.3F});
}

TEST_CASE("A user's optimiser follows a changing rate under a built-in loss") {
  TestModel<Linear<1>, Shape<1>> model;
  set_values(model, "bias", {0});
  Trainer trainer{model, MSELoss{}, cumulative};
  double bias = 0;
  double total = 0;
  for (const double rate : {0.1, 0.2, 0.05, 0.3}) {
    trainer.optimizer().lr = rate;
    trainer.step(Batch<Shape<1>>(1), Batch<Shape<1>>{{1}});
    total += 2 * (bias - 1);
    bias -= rate * total;
  }
  REQUIRE(values_of(model, "bias")[0] == Approx(bias));
}

TEST_CASE("The manual's activation and layer have the values and gradients that it says") {
  using Both = Sequential<Gain, ElementwiseLayer<Mish>>;
  TestModel<Both, Shape<3>, double> model;
  set_values(model, "0.gain", {-1000, 0.5, 1000});
  const Batch<Shape<3>, Cpu, double> x{{1, 2, 1}};
  REQUIRE(distance(model.predict(x), Elements{0, std::tanh(std::log1p(std::exp(1))), 1000}) <
          1e-12);
  REQUIRE(check_gradients(model, x) < 1e-6);
  REQUIRE(check_gradients<Both, Shape<3>, Tested>() < 1e-8);
}

TEST_CASE("The manual's parts train together, and on a GPU as one recording") {
  TestModel<Regressor, Shape<1>> model{Seed{1}};
  Trainer trainer{model, upper_decile, HeavyBall{.lr = 0.02}};
  std::ostringstream log;
#if defined(LAMINA_CUDA_EMULATED)
  emulator::reset_counters();
#endif
  const History history =
      trainer.fit(Squares{}, {.epochs = 60, .batch_size = 25}, WarmUp{}, Improvement{&log});
#if defined(LAMINA_CUDA_EMULATED)
  REQUIRE(emulator::counters().graph_launches == 60 * 4 - 1);
#endif
  REQUIRE(history.train.back().loss < history.train.front().loss / 4);
  double first = 0;
  std::istringstream{log.str()} >> first;
  REQUIRE(first == Approx(-history.train.front().loss).epsilon(1e-4));

  // Most targets are below a prediction of their upper decile.
  Batch<Shape<1>> x(100);
  for (Index i = 0; i < 100; ++i) x(i, 0) = static_cast<float>(i) / 100;
  const Elements excess = elements(model.predict(x) - x * x);
  REQUIRE(std::count_if(excess.begin(), excess.end(), [](double one) { return one > 0; }) > 70);
}

TEST_CASE("Settings out of range are refused") {
  constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
  Net model;
  REQUIRE_THROWS_WITH((Trainer{model, Total{}, Adam{.betas = {0.9, 1}}}),
                      Contains("below 1, not 1"));
  REQUIRE_THROWS_WITH(detail::validate_part(SGD{.lr = not_a_number}), Contains("finite lr"));
  REQUIRE_THROWS_WITH(detail::validate_part(SGD{.momentum = -0.5}),
                      Contains("momentum of 0 or more, not -0.5"));
  REQUIRE_THROWS_WITH(detail::validate_part(SGD{.nesterov = true}), Contains("positive momentum"));
  REQUIRE_THROWS_WITH(detail::validate_part(AdamW{.weight_decay = -1}),
                      Contains("AdamW needs a finite weight"));
  SGD optimizer;
  REQUIRE_THROWS_WITH(CosineAnnealingLR{.T_max = -1}.adjust(optimizer, {}), Contains("T_max"));
}

}  // namespace own_parts_test
