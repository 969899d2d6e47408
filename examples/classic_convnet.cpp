// A network in the style of cuda-convnet, with overlapping pooling, local response normalisation
// and a locally connected layer. Each layer has its own learning rate. You can stop the program
// with Ctrl-C, and run it again to resume.
#include "common.hpp"

using namespace lamina;
using namespace example;

template <int Channels>
using Convolve = Sequential<Conv2d<Channels, 5, Padding<2>>, ReLU>;
using MaxPool = MaxPool2d<3, Stride<2>, CeilMode>;
using AvgPool = AvgPool2d<3, Stride<2>, CeilMode>;
using Damp = LocalResponseNorm<3, WithinMap, Alpha<0.05>>;

using Net = Graph<Node<"conv1", Convolve<32>>, Node<"pool1", MaxPool>, Node<"norm1", Damp>,
                  Node<"conv2", Convolve<32>>, Node<"pool2", AvgPool>, Node<"norm2", Damp>,
                  Node<"conv3", Convolve<64>>, Node<"pool3", AvgPool>,
                  Node<"local", Sequential<LocallyConnected2d<32, 3, Padding<1>>, ReLU>>,
                  Node<"fc", Sequential<Flatten, Linear<10>>>>;

int main(int argc, char** argv) try {
  Settings settings{.epochs = 8, .batch_size = 64, .lr = 0.02, .out = "runs/classic_convnet"};
  settings.flags("Trains a classic convolutional network, from the newest checkpoint in --out.")
      .parse(argc, argv);
  const auto data = load_images(settings);

  Model<Net, Image, Device> model{Seed{settings.seed}};
  initialize(model, "conv*", KaimingNormal{});
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.momentum = 0.9, .weight_decay = 5e-4}};

  // Each layer's bias gets twice the learning rate of its weights, and no weight decay.
  const auto set_rate = [&](const std::string& layer, double factor) {
    trainer.group(layer + ".*.weight").lr = factor * settings.lr;
    trainer.group(layer + ".*.bias") = SGD{.lr = 2 * factor * settings.lr, .momentum = 0.9};
  };
  set_rate("conv1", 1);
  set_rate("conv2", 1);
  set_rate("conv3", 1);
  // Each local filter gets a gradient from only one place in the image, so it needs a higher rate.
  set_rate("local", 4);
  set_rate("fc", 0.5);

  trainer.fit(data.train, settings.fit(), CosineAnnealingLR{}, Validation{data.validation},
              Checkpoint{.directory = settings.out, .every_steps = 500}, ProgressBar{});

  report_held_out(trainer, data);
} catch (const std::exception& error) {
  return failure(error);
}
