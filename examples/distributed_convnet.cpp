// Synchronous data-parallel training on any number of MPI ranks. The batch size and the learning
// rate are both multiplied by the number of ranks, and the rate warms up to that value. Run it
// again to resume from its last checkpoint.
// usage: mpirun -np 2 distributed_convnet
#include <optional>

#include "common.hpp"

using namespace lamina;
using namespace example;

using Net = Sequential<Conv2d<32, 3>, ReLU, Conv2d<64, 3>, ReLU, MaxPool2d<2>, Dropout<0.25>,
                       Flatten, Linear<128>, ReLU, Dropout<0.5>, Linear<10>>;

int main(int argc, char** argv) try {
  Settings settings{.epochs = 16, .batch_size = 128, .lr = 1, .out = "runs/distributed_convnet"};
  Index warm_up_epochs = 2;
  Flags flags = settings.flags(
      "Trains a convolutional network on all the ranks. --batch-size and --lr are for one rank.");
  flags.add("--warm-up", warm_up_epochs, "Epochs in which the rate rises from that of one rank");
  flags.parse(argc, argv);

  const MpiWorld world;
  const auto data = load_images(settings);
  const auto jittered =
      augment(data.train, RandomAffine{.degrees = 4,
                                       .translate = {0.04, 0.04},
                                       .scale = {0.96, 1.04},
                                       .shear = 2,
                                       .interpolation = InterpolationMode::bilinear});

  const Index batch_size = settings.batch_size * world.size();
  const Adadelta optimizer{.lr = settings.lr * world.size()};
  const Index steps = count_steps(jittered, {.epochs = warm_up_epochs, .batch_size = batch_size});
  std::optional<LinearLR> warm_up;
  if (steps > 0) warm_up = LinearLR{.start_factor = 1.0 / world.size(), .total_iters = steps};

  Model<Net, Image, Device> model{Seed{settings.seed}};
  Trainer trainer{model, CrossEntropyLoss{}, optimizer, MpiAverage{world}};
  trainer.fit(jittered, {.epochs = settings.epochs, .batch_size = batch_size}, warm_up,
              ReduceLROnPlateau{.factor = 0.3, .patience = 1}, Validation{data.validation},
              Checkpoint{.directory = settings.out}, ProgressBar{});

  report_held_out(trainer, data, world.rank());
} catch (const std::exception& error) {
  return failure(error);
}
