// The code of docs/distributed.md.
#include <lamina/lamina.hpp>

namespace manual::distributed {
using namespace lamina;

using Image = Shape<1, 28, 28>;
using Net = Sequential<Flatten, Linear<10>>;
using Data = decltype(TensorDataset{Batch<Image>{}, Labels{}});

#if defined(LAMINA_WITH_MPI)
void averaged(const Data& train) {
  const MpiWorld world;  // before any model
  Model<Net, Shape<1, 28, 28>> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}, MpiAverage{world}};
  trainer.fit(train, {.epochs = 2, .batch_size = 256}, ProgressBar{});  // 256 over all ranks
  if (world.rank() == 0) save(model, "model.safetensors");
}

void impatient() { const MpiWorld world{{.timeout = std::chrono::minutes{5}}}; }
#endif

}  // namespace manual::distributed
