// Every kind of thread at once, as a program has them. The sanitizers are the main check.
#include "support/threads.hpp"

#include <array>
#include <filesystem>
#include <thread>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace sanitizers_threads_test {

using namespace lamina;
using namespace support;

// A batch of these is large enough for each layer to wake a second thread.
using Picture = Shape<4, 16, 16>;
constexpr Index batch = 32;
using Wide =
    Model<Sequential<Conv2d<4, 1>, BatchNorm2d<>, ReLU, Dropout<>, Residual<GroupNorm<2>>,
                     MaxPool2d<2>, Upsample<2>, Reshape<64, 16>, LayerNorm<>, Flatten, Linear<4>>,
          Picture>;

// Augments on the loader's thread while the kernels' threads train, and the logs are written.
void train(Wide& model, const std::filesystem::path& folder) {
  const TensorDataset data{random_batch<Picture>(3 * batch), cycling_labels(3 * batch, 4)};
  Trainer trainer{model, CrossEntropyLoss{}, AdamW{}};
  trainer.fit(augment(data, RandomCrop{.padding = 1}, RandomHorizontalFlip{}),
              {.epochs = 1, .batch_size = batch}, Validation{data}, TensorBoard{folder / "logs"},
              CsvLog{folder / "log.csv"},
              Checkpoint{.directory = folder / "run", .every_steps = 2});
}

TEST_CASE("Two threads each fit a model, with a loader of their own and one pool") {
  const ScopedThreads threads{2};
  const Scratch scratch;
  Wide first{Seed{1}};
  Wide second{Seed{1}};
  std::thread other{[&] { train(second, scratch / "second"); }};
  train(first, scratch / "first");
  other.join();
  REQUIRE(same_state(first, second));
  REQUIRE_FALSE(same_state(first, Wide{Seed{1}}));
}

TEST_CASE("Threads copy one Predictor and run their copies, while its model predicts") {
  const ScopedThreads threads{2};
  const Wide model{Seed{1}};
  const Predictor original{model};
  const auto x = random_batch<Picture>(batch);
  Batch<Shape<4>> y(batch);
  std::array<std::thread, 2> others;
  for (Index first = 0; std::thread & other : others) {
    other = std::thread{[&, own = first++] {
      Predictor copy = original;
      for (Index i = own; i < batch; i += std::ssize(others)) copy(x[i], y[i]);
    }};
  }
  const auto expected = model.predict(x);
  for (std::thread& other : others) other.join();
  REQUIRE(distance(y, expected) < 1e-5);
}

}  // namespace sanitizers_threads_test
