// Code that the examples share: the choice of device, the usual command-line flags, the split of
// the data into three sets, and the printing of results.
#pragma once

#include <algorithm>
#include <exception>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <lamina/lamina.hpp>
#include <string>
#include <system_error>
#include <utility>

#include "flags.hpp"

namespace example {

#ifdef LAMINA_WITH_CUDA
using Device = lamina::Cuda;
#else
using Device = lamina::Cpu;
#endif

using Image = lamina::Shape<1, 28, 28>;

// The usual settings of an example. Each example gives its own defaults for the first four members.
// A member that it leaves as 0 or empty gets no command-line flag.
struct Settings {
  lamina::Index epochs = 0;
  lamina::Index batch_size = 0;
  double lr = 0;
  std::filesystem::path out{};
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  lamina::Index limit = 0;
  lamina::Index seed = 1;

  Flags flags(const std::string& description) {
    Flags flags{description};
    flags.add("--data", data, "The folder with Fashion-MNIST's or MNIST's four files");
    flags.add("--limit", limit, "Use at most this many training and test images; 0 is all");
    if (epochs != 0) {
      flags.add("--epochs", epochs, "Passes over the training set");
      flags.add("--seed", seed, "Decides the first weights and every random choice in training");
    }
    if (batch_size != 0) flags.add("--batch-size", batch_size, "Images in a step");
    if (lr != 0) flags.add("--lr", lr, "The learning rate, before any schedule");
    if (!out.empty()) flags.add("--out", out, "The folder for what it writes");
    return flags;
  }

  lamina::FitOptions fit() const { return {.epochs = epochs, .batch_size = batch_size}; }

  // Returns the path of a file in the folder `out`, and makes that folder if necessary.
  std::filesystem::path output(const std::string& name) const {
    std::error_code error;
    std::filesystem::create_directories(out, error);
    if (error) {
      throw lamina::Error("cannot make the folder \"" + out.string() + "\": " + error.message() +
                          ". Name another with --out");
    }
    return out / name;
  }
};

template <class Data>
struct Splits {
  Data train;
  // The validation set is for choosing settings and for watching a run.
  Data validation;
  // The test set is used only once, at the end.
  Data test;
};

template <class Data>
Splits(Data, Data, Data) -> Splits<Data>;

// Holds out a twelfth of the training set for validation, with the same split in every run. `sets`
// is the result of `load_mnist` or `load_cifar10`. Unless `limit` is 0, at most that many training
// images and that many test images are used.
auto split(auto sets, lamina::Index limit) {
  using lamina::Index;
  if (limit == 1) throw lamina::Error("--limit must be 2 or more, since some images are held out");
  const auto limited = [&](Index size) { return limit == 0 ? size : (std::min)(size, limit); };
  const Index images = sets.train.size();
  const Index used = limited(images);
  const Index held_out = (used + 11) / 12;
  const Index tests = sets.test.size();
  const lamina::Seed seed{0};
  const auto train =
      lamina::random_split(std::move(sets.train), {used - held_out, held_out, images - used}, seed);
  const auto test =
      lamina::random_split(std::move(sets.test), {limited(tests), tests - limited(tests)}, seed);
  return Splits{train[0], train[1], test[0]};
}

template <lamina::concepts::StaticShape S = Image>
auto load_images(const Settings& settings) {
  std::error_code ignored;
  if (!std::filesystem::exists(settings.data, ignored)) {
    throw lamina::Error("there is no " + settings.data.string() +
                        ". Install dataset-fashion-mnist, or name the data's folder with --data");
  }
  return split(lamina::load_mnist<S>(settings.data), settings.limit);
}

// Prints a line such as "test: loss 0.3021, accuracy 89.42%".
inline void report(const std::string& what, const lamina::Metrics& metrics) {
  std::cout << what << std::fixed << ": loss " << std::setprecision(4) << metrics.loss
            << ", accuracy " << std::setprecision(2) << 100 * metrics.accuracy << "%\n";
}

// Prints the validation and test metrics. Under MPI, every rank must call this, since each
// evaluates a share of the data. Only rank 0 prints.
void report_held_out(auto& trainer, const auto& data, int rank = 0) {
  const lamina::Metrics validation = trainer.evaluate(data.validation);
  const lamina::Metrics test = trainer.evaluate(data.test);
  if (rank != 0) return;
  report("validation", validation);
  report("test", test);
}

// Prints the error, and returns the exit status for `main`.
inline int failure(const std::exception& error) {
  // The line is written in one piece, so that the messages of several ranks do not interleave.
  std::cerr << "error: " + std::string{error.what()} + '\n';
  return 1;
}

}  // namespace example
