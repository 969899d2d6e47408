// The code of docs/pytorch.md.
#include <lamina/lamina.hpp>

namespace manual::pytorch {

using namespace lamina;

template <int Channels>
using Stage = Sequential<Conv2d<Channels, 3, Padding<1>>, BatchNorm2d<>, ReLU, MaxPool2d<2>>;
using Net = Sequential<Stage<16>, Stage<32>, Flatten, Linear<128>, ReLU, Linear<10>>;

void train_on(const char* folder) {
  const auto [train, test] = load_mnist(folder);
  Model<Net, Shape<1, 28, 28>> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, AdamW{.lr = 3e-3}};
  trainer.fit(train, {.epochs = 3, .batch_size = 128}, CosineAnnealingLR{});
}

}  // namespace manual::pytorch
