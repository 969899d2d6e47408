// A loss and an optimiser that a user writes, and the built-in optimisers under that loss.
#include <array>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace own_parts_test {

using namespace lamina;
using namespace support;

// The mean over samples of the sum of the outputs.
struct Total {
  static LossSum compute(const auto& context) {
    const auto y = context.prediction();
    fill(context.gradient(), 1);
    return {.sum = sum(y), .weight = static_cast<double>(y.extent(0))};
  }
};

// Steps by the rate times the sum of all gradients so far.
struct CumulativeRule {
  float rate;

  template <class V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& total) const {
    total += gradient;
    parameter = parameter - total * V(rate);
  }
};

struct Cumulative {
  double lr = 0.1;

  static constexpr std::array<std::string_view, 1> state{"total"};

  void update(const auto& context) const {
    context.apply(CumulativeRule{static_cast<float>(lr)}, context.state(0));
  }
};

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
  require_moves(Cumulative{}, {-0.1F, -0.2F, -0.3F});
}

TEST_CASE("A user's optimiser follows a changing rate under a built-in loss") {
  TestModel<Linear<1>, Shape<1>> model;
  set_values(model, "bias", {0});
  Trainer trainer{model, MSELoss{}, Cumulative{}};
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

TEST_CASE("Settings out of range are refused") {
  constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
  Net model;
  REQUIRE_THROWS_WITH((Trainer{model, Total{}, Adam{.betas = {0.9, 1}}}),
                      Contains("below 1, not 1"));
  REQUIRE_THROWS_WITH(SGD{.lr = not_a_number}.validate(), Contains("finite lr"));
  REQUIRE_THROWS_WITH(SGD{.momentum = -0.5}.validate(),
                      Contains("momentum of 0 or more, not -0.5"));
  REQUIRE_THROWS_WITH(SGD{.nesterov = true}.validate(), Contains("positive momentum"));
  REQUIRE_THROWS_WITH(AdamW{.weight_decay = -1}.validate(),
                      Contains("AdamW needs a finite weight"));
  SGD optimizer;
  REQUIRE_THROWS_WITH(CosineAnnealingLR{.T_max = -1}.adjust(optimizer, {}), Contains("T_max"));
}

}  // namespace own_parts_test
