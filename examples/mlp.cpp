// Trains a multilayer perceptron with one hidden layer, and a plain softmax classifier as a
// baseline.
#include "common.hpp"

using namespace lamina;
using namespace example;

// Neither network ends with a softmax, because CrossEntropyLoss includes it.
using SoftmaxClassifier = Sequential<Flatten, Linear<10>>;
using Perceptron = Sequential<Flatten, Linear<256>, ReLU, Linear<10>>;

namespace {

template <class Net>
void train(const std::string& name, const auto& data, const Settings& settings) {
  Model<Net, Image, Device> model{Seed{settings.seed}};
  Trainer trainer{model, CrossEntropyLoss{}, AdamW{.lr = settings.lr, .weight_decay = 0.05}};
  trainer.fit(data.train, settings.fit(), CosineAnnealingLR{}, Validation{data.validation},
              ProgressBar{});

  report(name + " validation", trainer.evaluate(data.validation));
  report(name + " test", trainer.evaluate(data.test));
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 20, .batch_size = 128, .lr = 3e-3};
  settings.flags("Trains a softmax classifier, and then a 784-256-10 network.").parse(argc, argv);

  const auto data = load_images(settings);
  train<SoftmaxClassifier>("softmax", data, settings);
  train<Perceptron>("mlp", data, settings);
} catch (const std::exception& error) {
  return failure(error);
}
