// A run with every kind of state that a checkpoint holds. tests/fixtures/checkpoint_1,
// checkpoint_1_full and checkpoint_2 are of this run, after 5 steps of its 9, so its settings must
// stay as they are.
#pragma once

#include <stdexcept>

#include "support/models.hpp"
#include "support/scratch.hpp"

namespace resumable {

using namespace lamina;
using namespace support;

using Row = Shape<4>;
using Net = Sequential<Linear<5, NoBias>, BatchNorm1d<Eps<0.1>>, Tanh, Dropout<0.25>, Linear<3>>;

// A user's schedule and callback, with state.
struct Counter {
  using State = Index;
  Index* counted;

  static void adjust(auto& optimizer, const auto& event) {
    optimizer.lr *= event.state % 2 == 0 ? 1 : 0.5;
  }
  static void on_step_end(const auto& event) { ++event.state; }
  void on_fit_end(const auto& event) const { *counted = event.state; }
};

struct Outcome {
  Elements weights{};
  Elements losses{};
  Index counted = 0;
  Index steps_here = 0;
};

inline const auto& data() {
  static const TensorDataset samples{random_batch<Row>(11), cycling_labels(11, 3)};
  return samples;
}

// It throws at the end of step `broken_at`, before any checkpoint of that step.
template <class D, class Policy = SingleProcess>
Outcome run(const Checkpoint& checkpoint, Index broken_at = -1, const Policy& policy = {}) {
  Model<Net, Row, D> model{Seed{3}};
  Trainer trainer{model, CrossEntropyLoss{.label_smoothing = 0.1}, Adam{.lr = 0.05}, policy};
  trainer.group("*.bias").lr = 0.1;
  trainer.clip_grad_norm(1);
  model.freeze("0");
  Outcome outcome;
  const auto meddle = [&](const Progress& progress) {
    ++outcome.steps_here;
    if (progress.step == broken_at) throw std::runtime_error("broken");
  };
  const auto change = [&](const Progress& progress) {
    if (progress.epoch > 0) return;
    model.unfreeze();
    model.set_dropout("3", 0.5);
    trainer.optimizer().betas[0] = 0.8;
    trainer.group("4.weight").weight_decay = 0.1;
  };
  const History history =
      trainer.fit(data(), {.epochs = 3, .batch_size = 4}, checkpoint, CosineAnnealingLR{},
                  Counter{&outcome.counted}, OnStepEnd{meddle}, OnEpochEnd{change},
                  Validation{data()}, EarlyStopping{.patience = 9});
  outcome.weights = all_values(model);
  for (const auto* epochs : {&history.train, &history.validation}) {
    for (const Metrics& metrics : *epochs) outcome.losses.push_back(metrics.loss);
  }
  return outcome;
}

}  // namespace resumable
