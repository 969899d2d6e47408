// Asynchronous training with a parameter server. Rank 0 holds the weights, and the other ranks are
// workers. The server applies each gradient that a worker sends, without waiting for the other
// workers.
// usage: mpirun -np 3 parameter_server
#include "common.hpp"

using namespace lamina;
using namespace example;

using Net = Sequential<Flatten, Linear<100>, Sigmoid, Linear<10>>;

int main(int argc, char** argv) try {
  Settings settings{.epochs = 10, .batch_size = 100, .lr = 3e-3};
  Index staleness = 4;
  Flags flags = settings.flags("Trains a 784-100-10 network with a server and its workers.");
  flags.add("--staleness", staleness, "The most updates that a gradient may have missed");
  flags.parse(argc, argv);

  const MpiWorld world;
  const auto data = load_images(settings);

  Model<Net, Image, Device> model{Seed{settings.seed}};
  Trainer trainer{model, CrossEntropyLoss{}, Adam{.lr = settings.lr},
                  MpiParameterServer{world, {.staleness = staleness}}};
  trainer.fit(data.train, settings.fit(), CosineAnnealingLR{}, Validation{data.validation},
              ProgressBar{});

  report_held_out(trainer, data, world.rank());
} catch (const std::exception& error) {
  return failure(error);
}
