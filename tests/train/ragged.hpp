// The models and the data sets that the tests of training on samples of varying length share.
#pragma once

#include <cstdint>
#include <vector>

#include "support/models.hpp"

namespace ragged {

using namespace lamina;
using namespace support;

using Tokens = Of<std::int64_t, Shape<dynamic>>;
using Ids = Batch<Shape<dynamic>, Cpu, std::int64_t>;
using Sentence = Inputs<Named<"tokens", Tokens>, Named<"length", Of<std::int64_t, Shape<>>>>;
using Tagger =
    TestModel<Sequential<Embedding<12, 4>, GRU<3, Bidirectional>, Dropout<0.25>, Linear<3>>,
              Sentence>;

inline constexpr SGD descent{.lr = 0.2, .momentum = 0.9};

// Each sentence has a label for each token. It is read on the trainer's second thread.
struct Sentences {
  using Input = Tokens;
  using Target = Tokens;

  Index count = 23;
  Index longest = 9;
  std::int64_t first_label = 0;

  Index size() const { return count; }
  Index length(Index index) const { return 1 + (index * 7 + index / 3) % longest; }
  void read(const auto& sample) const {
    for (Index i = 0; i < sample.input.size(); ++i) {
      sample.input(i) = (sample.index + i * i) % 12;
      sample.target(i) = i == 0 ? first_label : sample.input(i) % 3;
    }
  }
};

// A frame is two numbers, and a regressor predicts two more from each.
using Frames = Shape<dynamic, 2>;
using Regressor = TestModel<Sequential<Standardize<>, Linear<2>>, Frames>;

inline std::vector<Tensor<Frames>> recordings(int seed, Index count = 7) {
  std::vector<Tensor<Frames>> all;
  for (Index i = 0; i < count; ++i) {
    fill_normal(all.emplace_back(1 + i * 3 % 5), Seed{seed * 100 + static_cast<int>(i)});
  }
  return all;
}

// This is the mean squared error, less the batch's mean prediction, so it mixes samples.
inline constexpr FunctionLoss centred_error{[](auto output, auto target) {
  return square(output - unsqueeze<0>(mean<0>(output)) - target);
}};

// Returns a model's values after training, and then its losses in training and in evaluation.
template <class M>
Elements trained(const auto& loss, const auto& data, const FitOptions& options,
                 const auto&... policy) {
  M model;
  Trainer trainer{model, loss, descent, policy...};
  const History history = trainer.fit(data, options);
  Elements values = all_values(model);
  values.push_back(history.train.back().loss);
  values.push_back(trainer.evaluate(data, {.batch_size = 4}).loss);
  return values;
}

}  // namespace ragged
