// The samples of docs/cuda.md.
#include <lamina/lamina.hpp>

#if defined(LAMINA_WITH_CUDA)

namespace manual::cuda {

using namespace lamina;

using Net = Sequential<Flatten, Linear<10>>;

void train_on_a_gpu(const TensorDataset<Batch<Shape<1, 28, 28>>, Labels>& train) {
  Model<Net, Shape<1, 28, 28>, Cuda> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, AdamW{.lr = 3e-3}};
  trainer.fit(train, {.epochs = 3, .batch_size = 128}, CosineAnnealingLR{}, ProgressBar{});
}

}  // namespace manual::cuda

#endif
