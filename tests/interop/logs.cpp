// Writes the logs and pictures that check_logs.py reads.
// usage: logs FOLDER train [STEP]   trains or resumes, and is killed after STEP
//        logs FOLDER draw
#include <csignal>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>

#include "lamina/data/tensor_dataset.hpp"
#include "lamina/io/plots/image_grid.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/losses/cross_entropy.hpp"
#include "lamina/model/model.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/callbacks/callbacks.hpp"
#include "lamina/train/callbacks/csv_log.hpp"
#include "lamina/train/callbacks/curves.hpp"
#include "lamina/train/callbacks/tensorboard.hpp"
#include "lamina/train/trainer.hpp"

using namespace lamina;

namespace {

// Four epochs of five steps.
void train(const std::filesystem::path& folder, Index last_step) {
  Batch<Shape<3>> x(10);
  fill_normal(x, Seed{1});
  const TensorDataset data{x, Labels{0, 1, 0, 1, 0, 1, 0, 1, 0, 1}};
  const auto kill = [&](const auto& event) {
    if (event.step == last_step) std::raise(SIGKILL);
  };
  Model<Linear<2>, Shape<3>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.25}};
  const History history =
      trainer.fit(data, {.epochs = 4, .batch_size = 2}, Validation{data},
                  Checkpoint{.directory = folder / "checkpoints", .every_steps = 10},
                  TensorBoard{folder / "logs"}, CsvLog{folder / "log.csv"}, OnStepEnd{kill});
  save_curves(history, folder / "curves.svg");
}

void draw(const std::filesystem::path& folder) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  SummaryWriter writer{folder / "own"};
  writer.add_scalar("größe", 1.5, 1000);
  writer.add_histogram("values", Tensor<Shape<5>>{-2, 0.5, 0.5, nan, 62}, 1);
  writer.add_histogram("values", Tensor<Shape<2>>{7, 7}, 2);
  writer.add_histogram("values", Tensor<Shape<2>>{nan, nan}, 3);
  SummaryWriter{folder / "own"}.add_scalar("größe", 2.5, 1001);

  Batch<Shape<3, 20, 30>> images(5);
  for (Index i = 0; i < images.size(); ++i) images.data()[i] = static_cast<float>(i * 7 % 256);
  save_image_grid(images, folder / "colour.png", {.columns = 3, .zoom = 3});
  save_image_grid(images[0], folder / "grey.png", {.columns = 3, .zoom = 3});
  save_chart({.title = "a < b & größe\x01\xFF", .series = {{"run", {1, nan, 100}}}, .log_y = true},
             folder / "chart.svg");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  if (std::string_view{argv[2]} == "draw") {
    draw(argv[1]);
  } else {
    train(argv[1], argc > 3 ? std::stoi(argv[3]) : 0);
  }
}
