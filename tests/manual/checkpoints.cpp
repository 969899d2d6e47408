// The code of docs/checkpoints.md.
#include <lamina/lamina.hpp>

namespace manual::checkpoints {
using namespace lamina;

using Image = Shape<1, 28, 28>;
using Net = Sequential<Flatten, Linear<10>>;
using Classifier = Model<Net, Image>;
using Data = decltype(TensorDataset{Batch<Image>{}, Labels{}});
using SgdTrainer = Trainer<Classifier, CrossEntropyLoss, SGD>;

void resumable(SgdTrainer& trainer, const Data& train) {
  trainer.fit(train, {.epochs = 90}, Checkpoint{.directory = "run", .every_steps = 500});
}

void going_on(Classifier& model, SgdTrainer& trainer, const Data& train) {
  const OnStepEnd lower{[&](const Progress&) { trainer.optimizer().lr = 1e-4; }};
  trainer.fit(train, {.epochs = 120}, Checkpoint{.directory = "run"}, lower);

  load(model, "run/best.safetensors");
  trainer.fit(train, {.epochs = 10, .batch_size = 512}, Checkpoint{.directory = "second-run"});
}

}  // namespace manual::checkpoints
