// Trains one of three pre-activation networks for small images: a ResNet, a Wide ResNet or a
// DenseNet. The learning rate follows step decay or warm restarts.
// To watch a run: tensorboard --logdir runs/resnet
#include <variant>

#include "common.hpp"

using namespace lamina;
using namespace example;

// This is the shape of CIFAR's images. Fashion-MNIST's are padded to match.
using Picture = Shape<3, 32, 32>;

using Activate = Sequential<BatchNorm2d<>, ReLU>;
template <int Channels, int Step = 1>
using Conv3 = Conv2d<Channels, 3, Stride<Step>, Padding<1>, NoBias>;
template <int Channels, int Step = 1>
using Conv1 = Conv2d<Channels, 1, Stride<Step>, NoBias>;
using Head = Sequential<Activate, AdaptiveAvgPool2d<1>, Flatten, Linear<10>>;

template <int Channels, int Step = 1>
using Body = Sequential<Conv3<Channels, Step>, Activate, Conv3<Channels>>;
template <int Channels>
using Block = Residual<Sequential<Activate, Body<Channels>>>;
// A stage's first block changes the shape, so its shortcut is a projection.
template <int Blocks, int Channels, int Step>
using Stage = Sequential<Activate, Residual<Body<Channels, Step>, Conv1<Channels, Step>>,
                         Repeat<Blocks - 1, Block<Channels>>>;

using ResNet20 =
    Sequential<Conv3<16>, Repeat<3, Block<16>>, Stage<3, 32, 2>, Stage<3, 64, 2>, Head>;
using WideResNet16x4 =
    Sequential<Conv3<16>, Stage<2, 64, 1>, Stage<2, 128, 2>, Stage<2, 256, 2>, Head>;

// A dense layer appends 12 new channels to its input. A transition halves the number of channels,
// and the height and width.
using DenseLayer = Graph<Node<"new", Sequential<Activate, Conv1<48>, Activate, Conv3<12>>>,
                         Node<"all", Concat<>, "input", "new">>;
using DenseBlock = Repeat<6, DenseLayer>;
template <int Channels>
using Transition = Sequential<Activate, Conv1<Channels>, AvgPool2d<2>>;
using DenseNet40 =
    Sequential<Conv3<24>, DenseBlock, Transition<48>, DenseBlock, Transition<60>, DenseBlock, Head>;

namespace {

using Schedule = std::variant<MultiStepLR, CosineAnnealingWarmRestarts>;

Schedule schedule_named(const std::string& name, Index steps) {
  if (name == "steps") return MultiStepLR{.milestones = {steps / 2, steps * 3 / 4}};
  // Two cycles fill the run, the second twice as long as the first.
  return CosineAnnealingWarmRestarts{.T_0 = steps / 3 + 1, .T_mult = 2};
}

template <class Net>
void train(const auto& data, const Schedule& schedule, const Settings& settings) {
  const Normalize normalize = channel_statistics(data.train);
  const auto varied = augment(data.train, RandomCrop{.padding = 2}, RandomHorizontalFlip{},
                              normalize, RandomErasing{.p = 0.25, .scale = {0.02, 0.2}});
  const auto validation = augment(data.validation, normalize);

  Model<Net, Picture, Device> model{Seed{settings.seed}};
  std::cout << model.parameter_count << " parameters\n";
  Trainer trainer{model, CrossEntropyLoss{},
                  SGD{.lr = settings.lr, .momentum = 0.9, .weight_decay = 5e-4, .nesterov = true}};
  const History history = trainer.fit(varied, settings.fit(), schedule, Validation{validation},
                                      ProgressBar{}, TensorBoard{settings.output("logs")});

  save(model, settings.output("model.safetensors"));
  save_curves(history, settings.output("curves.svg"));
  report("validation", trainer.evaluate(validation));
  report("test", trainer.evaluate(augment(data.test, normalize)));
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 27, .batch_size = 128, .lr = 0.1, .out = "runs/resnet"};
  std::string network = "resnet-20";
  std::string decay = "restarts";
  bool cifar = false;
  Flags flags = settings.flags("Trains a residual or a densely connected network.");
  flags.add("--network", network, "Which one", {"resnet-20", "wrn-16-4", "densenet-bc-40"});
  flags.add("--schedule", decay, "Warm restarts, or step decay", {"restarts", "steps"});
  flags.add("--cifar10", cifar, "--data holds CIFAR-10's binary version");
  flags.parse(argc, argv);
  // Each network has its own folder, so that trying one does not overwrite another's results.
  settings.out /= network;

  const auto data =
      cifar ? split(load_cifar10(settings.data), settings.limit) : load_images<Picture>(settings);
  const Schedule schedule = schedule_named(decay, count_steps(data.train, settings.fit()));

  if (network == "resnet-20") train<ResNet20>(data, schedule, settings);
  if (network == "wrn-16-4") train<WideResNet16x4>(data, schedule, settings);
  if (network == "densenet-bc-40") train<DenseNet40>(data, schedule, settings);
} catch (const std::exception& error) {
  return failure(error);
}
