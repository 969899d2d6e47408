#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace fit_test {

using namespace lamina;
using namespace support;
using Indices = std::vector<Index>;

using Passing = TestModel<Identity, Shape<1>>;
using Normalised = TestModel<Sequential<Linear<3>, BatchNorm1d<>>, Shape<4>>;

// A user's data set, which notes what is read. Sample i has a squared error of i * i.
struct Counting {
  using Input = Shape<1>;
  using Target = Shape<1>;

  Index samples;
  Indices* log;

  Index size() const { return samples; }
  void read(const auto& sample) const {
    log->push_back(sample.index);
    sample.input(0) = static_cast<float>(sample.index);
    sample.target(0) = 0;
  }
};

Indices order_of(const FitOptions& options, int seed = 0, int calls = 1) {
  Indices log;
  Passing model{Seed{seed}};
  Trainer trainer{model, MSELoss{}, SGD{}};
  for (int call = 0; call < calls; ++call) trainer.fit(Counting{10, &log}, options);
  return log;
}

// A user's callback, with state that the trainer keeps.
struct Recorder {
  using State = int;

  std::vector<Progress> steps{};
  std::vector<int> steps_by_epoch{};

  static void on_fit_begin(const auto& event) { event.state = 100; }
  void on_step_end(const auto& event) {
    steps.push_back(event);
    ++event.state;
  }
  void on_epoch_end(const auto& event) { steps_by_epoch.push_back(event.state); }
};

// A user's schedule.
struct Halved {
  static void adjust(auto& optimizer, const Progress& /*progress*/) { optimizer.lr /= 2; }
};

TEST_CASE("An epoch's loss is the mean over samples, not over batches") {
  Passing model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  const TensorDataset data{Batch<Shape<1>>{{1}, {1}, {2}}, Batch<Shape<1>>(3)};
  const History history = trainer.fit(data, {.epochs = 2, .batch_size = 2, .shuffle = false});
  REQUIRE(history.train.size() == 2);
  REQUIRE(history.train[1].loss == 2);
  REQUIRE(trainer.evaluate(data, {.batch_size = 2}).loss == 2);
  REQUIRE(std::isnan(trainer.evaluate(data).accuracy));
}

TEST_CASE("Each epoch sees every sample once, in a new order that the seed decides") {
  const Indices in_order{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const Indices log = order_of({.epochs = 2, .batch_size = 4});
  const Indices first{log.begin(), log.begin() + 10};
  const Indices second{log.begin() + 10, log.end()};
  REQUIRE(std::ranges::is_permutation(first, in_order));
  REQUIRE(std::ranges::is_permutation(second, in_order));
  REQUIRE(first != in_order);
  REQUIRE(first != second);
  REQUIRE(order_of({.batch_size = 3}, 0, 2) == log);
  REQUIRE(order_of({.batch_size = 4}, 1) != first);
  REQUIRE(order_of({.batch_size = 99, .shuffle = false}) == in_order);
  REQUIRE(order_of({.batch_size = 4, .drop_last = true}).size() == 8);
  REQUIRE(order_of({.epochs = 0}).empty());
}

TEST_CASE("fit and evaluate refuse options that allow no run") {
  REQUIRE_THROWS_WITH(order_of({.batch_size = 0}), Contains("batch_size of 1 or more, not 0"));
  REQUIRE_THROWS_WITH(order_of({.epochs = -1}), Contains("0 or more epochs, not -1"));
  REQUIRE_THROWS_WITH(order_of({.batch_size = 11, .drop_last = true}), Contains("no batch of 11"));
  Passing model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  REQUIRE_THROWS_WITH(trainer.fit(Counting{0, nullptr}), Contains("at least one sample"));
  REQUIRE_THROWS_WITH(trainer.evaluate(Counting{0, nullptr}), Contains("at least one sample"));
}

TEST_CASE("Callbacks see each step and epoch, and schedules compose for one run") {
  Indices log;
  Passing model;
  Trainer trainer{model, MSELoss{}, SGD{.lr = 2}};
  Recorder recorder;
  trainer.fit(Counting{3, &log}, {.epochs = 2, .batch_size = 2, .shuffle = false}, recorder,
              CosineAnnealingLR{}, Halved{});
  REQUIRE(recorder.steps_by_epoch == std::vector{102, 104});
  const Progress third = recorder.steps.at(2);
  REQUIRE(Indices{third.epoch, third.step, third.steps, third.batch, third.batches,
                  third.samples} == Indices{1, 3, 4, 1, 2, 5});
  REQUIRE(third.metrics.loss == 0.5);
  REQUIRE(recorder.steps[0].lr == 1);
  REQUIRE(third.lr == Approx(0.5));
  REQUIRE(trainer.optimizer().lr == 2);
}

TEST_CASE("A last batch of one sample leaves batch norm's statistics finite") {
  Normalised model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}};
  trainer.fit(TensorDataset{random_batch<Shape<4>>(5), cycling_labels(5, 3)},
              {.epochs = 3, .batch_size = 4});
  for (const char* name : {"1.running_mean", "1.running_var", "0.weight"}) {
    for (const float value : values_of(model, name)) REQUIRE(std::isfinite(value));
  }
}

TEST_CASE("A bad label is named by its place in the data set") {
  Normalised model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  Labels labels = cycling_labels(50, 3);
  labels(41) = 3;
  const TensorDataset data{random_batch<Shape<4>>(50), labels};
  REQUIRE_THROWS_WITH(trainer.fit(data, {.batch_size = 4}), Contains("sample 41 has label 3"));
  REQUIRE_THROWS_WITH(trainer.evaluate(data, {.batch_size = 4}), Contains("sample 41 has label 3"));
}

TEST_CASE("evaluate counts each sample once and changes nothing") {
  Normalised model;
  const auto x = random_batch<Shape<4>>(5);
  Labels labels = argmax<1>(model.predict(x));
  for (Index i = 1; i < 5; ++i) labels(i) = (labels(i) + 1) % 3;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  REQUIRE(trainer.evaluate(TensorDataset{x, labels}, {.batch_size = 2}).accuracy == 0.2);
  REQUIRE(same_state(model, Normalised{}));
}

}  // namespace fit_test
