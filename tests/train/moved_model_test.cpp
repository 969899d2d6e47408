// A trainer and an updater whose model is moved, assigned or destroyed.
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace moved_model_test {

using namespace lamina;
using namespace support;

using One = Shape<1>;
using Line = TestModel<Linear<1, NoBias>, One>;

Line line_with(float weight) {
  Line model;
  set_values(model, "weight", {weight});
  return model;
}

float weight_of(const Line& model) { return values_of(model, "weight")[0]; }

// The gradient is twice the weight, so each step halves it.
constexpr SGD halving{.lr = 0.25};
double step(auto& trainer) { return trainer.step(Batch<One>{{1}}, Batch<One>{{0}}); }
auto one_sample() { return TensorDataset{Batch<One>{{1}}, Batch<One>{{0}}}; }

TEST_CASE("A trainer follows its model through a growing vector") {
  std::vector<Line> models;
  models.push_back(line_with(64));
  Trainer trainer{models[0], MSELoss{}, halving};
  Updater updater{models[0], halving};
  for (int i = 0; i < 4; ++i) {
    step(trainer);
    models.push_back(line_with(1));
  }
  CHECK(weight_of(models[0]) == 4);
  updater.update();  // with the last step's gradient of 16
  CHECK(weight_of(models[0]) == 0);
  CHECK(weight_of(models[1]) == 1);
}

TEST_CASE("Trainers follow models that are swapped, and the one whose model is erased throws") {
  std::vector models{line_with(8), line_with(80)};
  Trainer first{models[0], MSELoss{}, halving};
  Trainer second{models[1], MSELoss{}, halving};
  std::swap(models[0], models[1]);
  step(first);
  CHECK(weight_of(models[0]) == 80);
  CHECK(weight_of(models[1]) == 4);

  models.erase(models.begin());
  CHECK_THROWS_WITH(step(second), Contains("another trainer's model was moved over it"));
  first.fit(one_sample());
  CHECK(weight_of(models[0]) == 2);
}

TEST_CASE("A trainer goes on with the values that are assigned to its model") {
  Line model = line_with(1);
  Trainer trainer{model, MSELoss{}, halving};
  for (int i = 0; i < 3; ++i) step(trainer);
  Line best = line_with(8);
  model = best;
  step(trainer);
  CHECK(weight_of(model) == 4);
  CHECK(weight_of(best) == 8);
  model = line_with(6);
  step(trainer);
  CHECK(weight_of(model) == 3);

  const Line taken = std::move(best);
  model = best;  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  CHECK_THROWS_WITH(step(trainer), "the model was moved from");
  model = taken;
  CHECK(step(trainer) == 64);
}

TEST_CASE("A trainer and an updater throw once their model is destroyed") {
  auto model = std::make_unique<Line>(line_with(8));
  Trainer trainer{*model, MSELoss{}, halving};
  Updater updater{*model, halving};
  const auto unread = trainer.step(Batch<One>{{1}}, Batch<One>{{0}});
  const auto pass = model->forward(Batch<One>{{2}});
  model.reset();
  const auto destroyed = Contains("the model was destroyed");
  CHECK_THROWS_WITH(step(trainer), destroyed);
  CHECK_THROWS_WITH(trainer.fit(one_sample()), destroyed);
  CHECK_THROWS_WITH(trainer.evaluate(one_sample()), destroyed);
  CHECK_THROWS_WITH(trainer.group("weight"), destroyed);
  CHECK_THROWS_WITH(updater.update(), destroyed);
  CHECK(loss_of(unread) == 64);
  CHECK(elements(pass.output()) == Elements{8});
}

TEST_CASE("A callback may move the model, and one that destroys it ends the run") {
  std::optional<Line> here = line_with(16);
  std::optional<Line> there;
  Trainer trainer{*here, MSELoss{}, halving};
  const OnStepEnd meddle{[&](const Progress& progress) {
    if (progress.total_steps == 1) there = std::exchange(here, std::nullopt);
    if (progress.total_steps == 4) there.reset();
  }};
  trainer.fit(one_sample(), {.epochs = 3}, meddle);
  CHECK(weight_of(*there) == 2);
  CHECK_THROWS_WITH(trainer.fit(one_sample(), {.epochs = 3}, meddle), Contains("was destroyed"));
}

TEST_CASE("A pass is out of date once a copy of another model is assigned to its own") {
  Line model;
  Line other = model;
  set_values(model, "weight", {1});
  set_values(other, "weight", {2});
  auto pass = model.forward(Batch<One>{{1}});
  model = other;
  CHECK_THROWS_WITH(model.backward(pass, Batch<One>{{1}}), "the parameters changed after the pass");
}

TEST_CASE("A Validation owns a temporary data set") {
  const auto make = [](float target) {
    return Validation{TensorDataset{Batch<One>{{0}}, Batch<One>{{target}}}};
  };
  const auto three = make(3);
  const auto five = make(5);
  Line model;
  Trainer trainer{model, MSELoss{}, halving};
  CHECK(trainer.fit(one_sample(), {}, three).validation[0].loss == 9);
  CHECK(trainer.fit(one_sample(), {}, five).validation[0].loss == 25);
}

}  // namespace moved_model_test
