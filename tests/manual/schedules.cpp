// The code of docs/schedules.md.
#include <lamina/lamina.hpp>

namespace manual::schedules {
using namespace lamina;

using Image = Shape<1, 28, 28>;
using Net = Sequential<Flatten, Linear<10>>;
using Classifier = Model<Net, Image>;
using Data = decltype(TensorDataset{Batch<Image>{}, Labels{}});
using SgdTrainer = Trainer<Classifier, CrossEntropyLoss, SGD>;

void in_fit(SgdTrainer& trainer, const Data& train) {
  trainer.fit(train, {.epochs = 90}, LinearLR{.start_factor = 0.1, .total_iters = 500},
              MultiStepLR{.milestones = {30, 60}, .per = Per::epoch});
}

void by_hand(SgdTrainer& trainer, const Batch<Image>& x, const Labels& y, Index steps) {
  for (Index step = 0; step < steps; ++step) {
    trainer.optimizer() = SGD{.lr = 0.1};
    CosineAnnealingLR{}.adjust(trainer.optimizer(), Progress{.step = step, .steps = steps});
    trainer.step(x, y);
  }
}

}  // namespace manual::schedules
