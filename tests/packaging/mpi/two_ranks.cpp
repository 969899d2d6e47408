// Trains a small model on all ranks, each of which starts from a seed of its own.
// usage: mpirun -np 2 two_ranks DATA_DIR
#include <cstdio>
#include <lamina/lamina.hpp>

using namespace lamina;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const MpiWorld world;
  const auto [train, test] = load_mnist(argv[1]);

  Model<Sequential<Flatten, Linear<10>>, Shape<1, 28, 28>> model{Seed{world.rank()}};
  Trainer trainer{model, CrossEntropyLoss{}, Adam{.lr = 3e-3}, MpiAverage{world}};
  trainer.fit(train, {.epochs = 3, .batch_size = 128});

  const Metrics metrics = trainer.evaluate(test);
  std::printf("rank %d of %d: accuracy %.3f, loss %a\n", world.rank(), world.size(),
              metrics.accuracy, metrics.loss);
}
