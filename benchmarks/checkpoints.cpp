// How the time of a run with a Checkpoint grows with its epochs, and with the checkpoints it keeps.
// The model is tiny, so nearly all of the time is in saving.
// usage: lamina_checkpoints_benchmark NEW_FOLDER [MOST_EPOCHS]
#include <chrono>
#include <filesystem>
#include <iostream>
#include <string>

#include "lamina/data/tensor_dataset.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/losses/cross_entropy.hpp"
#include "lamina/model/model.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/callbacks/callbacks.hpp"
#include "lamina/train/callbacks/csv_log.hpp"
#include "lamina/train/callbacks/tensorboard.hpp"
#include "lamina/train/trainer.hpp"

using namespace lamina;

namespace {

void time_run(const std::filesystem::path& folder, Index epochs, Index keep) {
  Batch<Shape<3>> x(8);
  fill_normal(x, Seed{1});
  const TensorDataset data{x, Labels{0, 1, 0, 1, 0, 1, 0, 1}};
  Model<Linear<2>, Shape<3>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};

  const auto start = std::chrono::steady_clock::now();
  trainer.fit(data, {.epochs = epochs}, Validation{data}, EarlyStopping{.patience = epochs},
              Checkpoint{.directory = folder / "run", .keep = keep}, CsvLog{folder / "log.csv"},
              TensorBoard{folder / "logs"});
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << epochs << " epochs, keep = " << keep << ": " << time.count() << " s\n";
  std::filesystem::remove_all(folder);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || std::filesystem::exists(argv[1])) {
    std::cerr << "usage: lamina_checkpoints_benchmark NEW_FOLDER [MOST_EPOCHS]\n";
    return 2;
  }
  const Index most = argc > 2 ? std::stoi(argv[2]) : 20'000;
  for (const Index epochs : {most / 100, most / 10, most}) time_run(argv[1], epochs, 3);
  for (const Index epochs : {most / 200, most / 20}) time_run(argv[1], epochs, epochs);
}
