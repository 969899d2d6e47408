// Trains a small convolutional network. After each epoch, it saves the weights and logs histograms
// of them.
// To see the histograms: tensorboard --logdir runs/lenet/logs
#include "lenet.hpp"

#include "common.hpp"

using namespace lamina;
using namespace example;

int main(int argc, char** argv) try {
  Settings settings{.epochs = 15, .batch_size = 64, .lr = 0.03, .out = "runs/lenet"};
  settings.flags("Trains LeNet, with snapshots and histograms.").parse(argc, argv);
  const auto data = load_images(settings);

  Model<LeNet, Image, Device> model{Seed{settings.seed}};
  std::cout << model.summary() << '\n';

  const auto snapshot = [&](const auto& event) {
    save(model, settings.output("epoch-" + std::to_string(event.epoch + 1) + ".safetensors"));
  };
  Trainer trainer{model, CrossEntropyLoss{},
                  SGD{.lr = settings.lr, .momentum = 0.9, .weight_decay = 1e-4, .nesterov = true}};
  const History history =
      trainer.fit(data.train, settings.fit(), CosineAnnealingLR{}, Validation{data.validation},
                  ProgressBar{}, OnEpochEnd{snapshot},
                  TensorBoard{.directory = settings.output("logs"), .histograms_every_epochs = 1});

  save(model, settings.output("lenet.safetensors"));
  save_curves(history, settings.output("curves.svg"));
  save_image_grid(get_parameter<Shape<16, 1, 5, 5>>(model, "0.weight"),
                  settings.output("filters.png"), {.columns = 8, .scale_each = true});

  report_held_out(trainer, data);
} catch (const std::exception& error) {
  return failure(error);
}
