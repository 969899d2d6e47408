// Micro-batches, freezing, dropout rates, and the errors of groups and clipping.
#include <limits>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace control_test {

using namespace lamina;
using namespace support;

using Row = Shape<4>;
using Normed = TestModel<Sequential<Linear<5>, BatchNorm1d<Eps<0.1>>, Dropout<>, Linear<3>>, Row>;

TEST_CASE("Micro-batches give the whole batch's update, with the same dropout masks") {
  const auto run = [](Index micro_batches) {
    Normed model;
    model.freeze("1", {.statistics = true});
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5}};
    for (int i = 0; i < 2; ++i) {
      trainer.step(random_batch<Row>(5), cycling_labels(5, 3), {.micro_batches = micro_batches});
    }
    return elements(model.parameters());
  };
  REQUIRE(distance(run(2), run(1)) < 1e-6);
  REQUIRE(distance(run(7), run(1)) < 1e-6);
  REQUIRE_THROWS_WITH(run(0), Contains("micro_batches needs to be 1 or more"));
}

TEST_CASE("A bad label in a later micro-batch undoes the earlier ones") {
  Normed model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5}};
  REQUIRE_THROWS_WITH(trainer.step(random_batch<Row>(4), Labels{0, 1, 2, 3}, {.micro_batches = 2}),
                      Contains("sample 3 has label 3"));
  REQUIRE(same_state(model, Normed{}));
}

TEST_CASE("Frozen layers keep their values, and their backward passes are not run") {
  const bool statistics = GENERATE(false, true);
  Normed model;
  const auto backward_steps = [&] { return detail::Access::plans(model).training.backward.size(); };
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5, .weight_decay = 0.1}};
  REQUIRE(backward_steps() == 4);
  model.freeze("*", {.statistics = statistics});
  model.unfreeze("3.weight");
  REQUIRE(backward_steps() == 1);
  for (int i = 0; i < 3; ++i) trainer.step(random_batch<Row>(5), cycling_labels(5, 3));

  const auto kept = [&](const char* name) {
    return values_of(model, name) == values_of(Normed{}, name);
  };
  REQUIRE((kept("0.weight") && kept("1.weight") && kept("3.bias") && !kept("3.weight")));
  REQUIRE(kept("1.running_mean") == statistics);
  REQUIRE(elements(get_gradient<Shape<3>>(model, "3.bias")) == Elements(3));
}

TEST_CASE("A dropout rate that is set at run time is the rate in the type") {
  TestModel<Sequential<Linear<5>, Dropout<0.0>>, Row> changed;
  TestModel<Sequential<Linear<5>, Dropout<0.25>>, Row> fixed;
  const auto x = random_batch<Row>(8);
  Trainer first{changed, MSELoss{}, SGD{.lr = 0.1}};
  Trainer second{fixed, MSELoss{}, SGD{.lr = 0.1}};
  const auto three_steps = [&] {  // enough for a GPU to record one
    for (int i = 0; i < 3; ++i) {
      REQUIRE(loss_of(first.step(x, Batch<Shape<5>>(8))) ==
              loss_of(second.step(x, Batch<Shape<5>>(8))));
    }
  };
  changed.set_dropout("1", 0.25);
  three_steps();
  changed.set_dropout("*", 0);
  fixed.set_dropout("*", 0);
  three_steps();
  REQUIRE(elements(fixed.forward(x).output()) == elements(fixed.predict(x)));
}

TEST_CASE("A pattern that matches nothing and a setting out of range are refused") {
  Normed model;
  Updater updater{model, SGD{}};
  REQUIRE_THROWS_WITH(model.freeze("fc"), Contains("no parameter of the model matches \"fc\""));
  REQUIRE_THROWS_WITH(updater.group("1.running_mean"), Contains("no parameter"));
  REQUIRE_THROWS_WITH(model.set_dropout("0", 0.5), Contains("no layer with dropout"));
  REQUIRE_THROWS_WITH(model.set_dropout("2", 1.5), Contains("from 0 to 1"));
  REQUIRE_THROWS_WITH(updater.clip_grad_norm(0), Contains("positive norm"));
  updater.group("3").lr = -1;
  fill(model.gradients(), 1);
  REQUIRE_THROWS_WITH(updater.update(), Contains("SGD needs a finite lr"));
  updater.group("3").lr = 1;
  fill(model.gradients(), std::numeric_limits<float>::infinity());
  REQUIRE_THROWS_WITH(updater.update(), Contains("gradient is not finite"));
  REQUIRE(same_state(model, Normed{}));
}

}  // namespace control_test
