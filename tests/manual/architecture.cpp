// The code of docs/architecture.md.
#include <lamina/lamina.hpp>

namespace manual::architecture {
using namespace lamina;

void tour(const ByteDataset<Shape<1, 28, 28>>& data) {
  using Net = Sequential<Flatten, Linear<128>, ReLU, Linear<10>>;

  Model<Net, Shape<1, 28, 28>> model;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  trainer.fit(data, {.batch_size = 64});
}

}  // namespace manual::architecture
