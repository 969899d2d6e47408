// Training through cuDNN, against the same training on the CPU.
#include <array>
#include <concepts>
#include <cstddef>
#include <thread>

#include "cuda/cudnn_trial.hpp"
#include "support/models.hpp"

namespace cudnn_training_test {

using namespace cudnn_trial;

template <concepts::Device D, concepts::Scalar T>
auto trained(Index samples) {
  Batch<Picture, Cpu, T> x(samples);
  fill_normal(x, Seed{2});
  Model<Cnn, Picture, D, T> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}};
  for (int i = 0; i < 5; ++i) trainer.step(x, support::cycling_labels(samples, 3));
  return model.predict(x);
}

TEMPLATE_TEST_CASE("Threads that record steps through cuDNN train as the CPU does", "[cudnn]",
                   float, double) {
  using T = TestType;
  const Started started;
  std::array<Batch<Shape<3>, Cpu, T>, 3> found;
  {
    std::array<std::jthread, found.size()> threads;
    for (std::size_t i = 0; i < found.size(); ++i) {
      threads[i] =
          std::jthread{[&found, i] { found[i] = trained<Cuda, T>(static_cast<Index>(5 + i)); }};
    }
  }
  constexpr bool single = std::same_as<T, float>;
  for (const auto& each : found) {
    REQUIRE(support::distance(each, trained<Cpu, T>(each.extent(0))) < (single ? 1e-4 : 1e-12));
  }
  // Each thread runs two layers in a step, records them, and predicts. The first layer's input
  // needs no gradient. cuDNN may decline doubles.
  if constexpr (single) REQUIRE(started.counts() == Counts{18, 6, 12});
}

}  // namespace cudnn_training_test
