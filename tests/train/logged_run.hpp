// A small run with a checkpoint and both logs. tests/fixtures/checkpoint_1_logs is of this run with
// its defaults, broken at step 13 of 20, so those must stay as they are.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "lamina/train/callbacks/csv_log.hpp"
#include "lamina/train/callbacks/tensorboard.hpp"
#include "support/models.hpp"

namespace logged_run {

using namespace lamina;

using Row = Shape<3>;
using Tiny = Model<Linear<2>, Row>;
using Data = decltype(TensorDataset{Batch<Row>{}, Labels{}});

inline Data samples(Index count) {
  return {support::random_batch<Row>(count), support::cycling_labels(count, 2)};
}

// Its logs are log.csv and logs/ in `folder`.
struct Run {
  std::filesystem::path folder;
  std::filesystem::path checkpoints = "run";
  Index seed = 0;
  Index epochs = 4;
  Index batch_size = 2;
  Index every_steps = 4;
  Index keep = 1;
  Data train = samples(10);
  Data validation = samples(10);

  // It throws at the end of the trainer's step `broken_at`, which is logged and not saved.
  History fit(Trainer<Tiny, CrossEntropyLoss, SGD>& trainer, Index broken_at = -1) const {
    const auto crash = [&](const Progress& progress) {
      if (progress.total_steps == broken_at) throw std::runtime_error("broken");
    };
    return trainer.fit(
        train, {.epochs = epochs, .batch_size = batch_size}, Validation{validation},
        Checkpoint{.directory = folder / checkpoints, .every_steps = every_steps, .keep = keep},
        CsvLog{folder / "log.csv"},
        TensorBoard{.directory = folder / "logs", .histograms_every_epochs = 0}, OnStepEnd{crash});
  }

  History operator()(Index broken_at = -1) const {
    Tiny model{Seed{seed}};
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5}};
    return fit(trainer, broken_at);
  }
};

}  // namespace logged_run
