// Validation, stopping, the metrics of classifiers, and reading ahead.
#include <cmath>
#include <limits>
#include <optional>
#include <stdexcept>
#include <thread>
#include <variant>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace callbacks_cpu_test {

using namespace lamina;
using namespace support;

using One = Shape<1>;
using Line = Model<Linear<1, NoBias>, One>;

TEST_CASE("Early stopping waits for its patience, and puts the best weights back") {
  // Each epoch halves the way from the weight to 8: it is 4, 6, 7, 7.5. The validation wants 6.
  Line model;
  fill(model.parameters(), 0);
  const TensorDataset train{Batch<One>{{1}}, Batch<One>{{8}}};
  const TensorDataset held_out{Batch<One>{{1}}, Batch<One>{{6}}};
  Elements seen;
  const History history = Trainer{model, MSELoss{}, SGD{.lr = 0.25}}.fit(
      train, {.epochs = 10},
      OnEpochEnd{[&](const auto& event) { seen.push_back(event.validation->loss); }},
      EarlyStopping{.patience = 2}, Validation{held_out});
  REQUIRE(seen == Elements{4, 0, 1, 2.25});
  REQUIRE(history.validation.size() == 4);
  REQUIRE(history.stopped);
  REQUIRE(model.parameters()(0) == 6);

  Trainer trainer{model, MSELoss{}, SGD{.lr = 0.25}};  // the losses are now 4, 1, 0.25
  REQUIRE(trainer.fit(train, {.epochs = 10}, EarlyStopping{.patience = 1, .min_delta = 1})
              .train.size() == 3);
  REQUIRE_THROWS_WITH(trainer.fit(train, {}, EarlyStopping{.monitor = Monitor::accuracy}),
                      Contains("classifies"));
  REQUIRE_THROWS_WITH(trainer.fit(train, {}, EarlyStopping{.patience = 0}), Contains("patience"));
}

TEST_CASE("A lambda can stop a run, and steps are counted across runs") {
  Line model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  const TensorDataset data{Batch<One>(4), Batch<One>{{1}, {2}, {3}, {4}}};
  Progress last;
  const OnStepEnd stop_at_3{[&](const auto& event) {
    last = event;
    if (event.step == 3) event.stop();
  }};
  for (int run = 0; run < 2; ++run) {
    REQUIRE(trainer.fit(data, {.batch_size = 1, .shuffle = false}, stop_at_3).stopped);
  }
  REQUIRE(last.total_steps == 6);
  REQUIRE(last.loss == 9);
  REQUIRE_FALSE(trainer.fit(data).stopped);
}

TEST_CASE("An optional or a variant acts as the schedule or callback that it holds") {
  using Decay = std::variant<ExponentialLR, MultiStepLR>;
  const TensorDataset data{Batch<One>(3), Batch<One>(3)};
  const auto rates = [&](const Decay& decay, bool watched, const Scratch& scratch) {
    Elements seen;
    std::optional watch{OnStepEnd{[&](const auto& event) { seen.push_back(event.lr); }}};
    if (!watched) watch.reset();
    Line model;
    Trainer{model, MSELoss{}, SGD{.lr = 1}}.fit(data, {.batch_size = 1}, decay, watch,
                                                Checkpoint{.directory = scratch.path()});
    return seen;
  };
  const ExponentialLR halve{.gamma = 0.5};
  const MultiStepLR drop{.milestones = {2}, .gamma = 0.5};
  REQUIRE(rates(halve, true, Scratch{}) == Elements{1, 0.5, 0.25});
  REQUIRE(rates(drop, true, Scratch{}) == Elements{1, 1, 0.5});

  const Scratch scratch;
  REQUIRE(rates(drop, false, scratch).empty());
  REQUIRE_THROWS_WITH(rates(halve, true, scratch),
                      Contains("schedules is [MultiStepLR], but this run's is [ExponentialLR]"));
}

TEST_CASE("count_steps counts a short batch unless it is dropped") {
  const TensorDataset data{Batch<One>(7), Batch<One>(7)};
  REQUIRE(count_steps(data, {.epochs = 5, .batch_size = 3}) == 15);
  REQUIRE(count_steps(data, {.epochs = 5, .batch_size = 3, .drop_last = true}) == 10);
  REQUIRE_THROWS_WITH(count_steps(data, {.batch_size = 0}), Contains("batch_size"));
}

TEST_CASE("A run whose steps cannot be counted is refused") {
  const TensorDataset data{Batch<One>(7), Batch<One>(7)};
  constexpr Index most = std::numeric_limits<Index>::max() / 3;
  REQUIRE(count_steps(data, {.epochs = most, .batch_size = 3}) == 3 * most);
  REQUIRE_THROWS_WITH(count_steps(data, {.epochs = most + 1, .batch_size = 3}),
                      Contains("can count the steps of at most"));
}

TEST_CASE("Top-k and the confusion matrix count what accuracy does") {
  Model<Identity, Shape<3>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  const Batch<Shape<3>> logits{{3, 2, 1}, {3, 2, 1}, {3, 2, 1}, {0, 5, 5}, {9, 0, 0}};
  const TensorDataset data{logits, Labels{0, 1, 2, 2, -100}};
  REQUIRE(std::isnan(trainer.evaluate(data).top_k_accuracy));
  const Metrics first = trainer.evaluate(data, {.batch_size = 2, .top_k = 1});
  REQUIRE((first.top_k_accuracy == 0.25 && first.accuracy == 0.25));
  REQUIRE(trainer.evaluate(data, {.top_k = 2}).top_k_accuracy == 0.75);

  const ConfusionMatrix matrix = trainer.confusion_matrix(data, {.batch_size = 2});
  REQUIRE(matrix.counts == std::vector<Index>{1, 0, 0, 1, 0, 0, 1, 1, 0});
  REQUIRE(matrix(2, 1) == 1);
  REQUIRE(matrix.table({"a", "b", "c"}) == "   a b c\n a 1 0 0\n b 1 0 0\n c 1 1 0\n");
  REQUIRE_THROWS_WITH(matrix(3, 0), Contains("classes 0 to 2"));
}

TEST_CASE("They follow the loss's axis of classes") {
  Model<Identity, Shape<2, 3>> model;
  Trainer trainer{model, CrossEntropyLoss{.dim = 1}, SGD{}};
  const TensorDataset data{Batch<Shape<2, 3>>{{{1, 0, 0}, {0, 1, 1}}},
                           Batch<Shape<3>, Cpu, std::int64_t>{{0, 0, 1}}};
  REQUIRE(trainer.confusion_matrix(data).counts == std::vector<Index>{1, 1, 0, 1});
}

struct Lazy {
  using Input = One;
  using Target = One;
  Index unreadable;
  std::vector<std::thread::id>* readers;

  static Index size() { return 6; }
  void read(const auto& sample) const {
    if (sample.index == unreadable) throw std::runtime_error("unreadable");
    readers->push_back(std::this_thread::get_id());
    sample.target(0) =
        static_cast<float>(sample.index + 10 * sample.epoch + (sample.training ? 100 : 0));
  }
};

TEST_CASE("Batches are read ahead on another thread, whose error comes out at its own step") {
  Line model;
  Trainer trainer{model, L1Loss{}, SGD{}};
  std::vector<std::thread::id> readers;
  Elements losses;
  const OnStepEnd note{[&](const Progress& progress) { losses.push_back(progress.loss); }};
  trainer.fit(Lazy{-1, &readers}, {.batch_size = 2, .shuffle = false}, note);
  REQUIRE(readers.back() != std::this_thread::get_id());
  REQUIRE_THROWS_WITH(trainer.fit(Lazy{4, &readers}, {.batch_size = 2, .shuffle = false}, note),
                      "unreadable");
  REQUIRE(losses == Elements{100.5, 102.5, 104.5, 110.5, 112.5});

  losses.clear();  // a run that was stopped has used up its epoch
  const OnStepEnd stop{[](const auto& event) { event.stop(); }};
  for (int run = 0; run < 2; ++run)
    trainer.fit(Lazy{-1, &readers}, {.batch_size = 2, .shuffle = false}, note, stop);
  REQUIRE(losses[1] == losses[0] + 10);
  REQUIRE(trainer.evaluate(Lazy{-1, &readers}, {.batch_size = 4}).loss == 2.5);
  REQUIRE_THROWS_WITH(trainer.evaluate(Lazy{5, &readers}, {.batch_size = 4}), "unreadable");
}

}  // namespace callbacks_cpu_test
