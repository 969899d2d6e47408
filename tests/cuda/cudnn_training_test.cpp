// Training through cuDNN, against the same training on the CPU.
#include <array>
#include <cstddef>
#include <thread>

#include "cuda/cudnn_trial.hpp"
#include "support/models.hpp"

namespace cudnn_training_test {

using namespace cudnn_trial;

template <concepts::Device D>
auto trained(Index samples) {
  Batch<Picture> x(samples);
  fill_normal(x, Seed{2});
  Model<Cnn, Picture, D, float, Tf32> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 1e-4}};
  for (int i = 0; i < 4; ++i) trainer.step(x, support::cycling_labels(samples, 3));
  return model.predict(x);
}

TEST_CASE("Threads that record steps through cuDNN train as the CPU does", "[cudnn]") {
  const Started started;
  std::array<Batch<Shape<3>>, 2> found;
  {
    std::array<std::jthread, found.size()> threads;
    for (std::size_t i = 0; i < found.size(); ++i) {
      threads[i] =
          std::jthread{[&found, i] { found[i] = trained<Cuda>(static_cast<Index>(4 + i)); }};
    }
  }
  // The GPU rounds its factors to TF32, and the CPU does not.
  for (const auto& each : found) {
    REQUIRE(support::distance(each, trained<Cpu>(each.extent(0))) < 0x1p-8);
  }
  // Each thread runs the layer in a step, records it, replays that, and predicts.
  REQUIRE(started.counts() == Counts{6, 4, 4});
}

}  // namespace cudnn_training_test
