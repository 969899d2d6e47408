// The networks and the loss functions that the tests of `FunctionLoss` share.
#pragma once

#include <tuple>

#include "support/models.hpp"

namespace function_losses {

using namespace lamina;
using namespace support;

using Row = Shape<4>;
using Code = Shape<3>;
using Dense = TestModel<Sequential<Linear<5>, Tanh, Linear<3>>, Row>;
inline constexpr SGD descent{.lr = 0.2, .momentum = 0.9};

// The outputs are a random code, its noise, a class, and zeros whose derivative is not finite.
struct NoisyHeads {
  static auto forward(auto x) {
    auto hidden = tanh(layer<"body", Linear<20>>(x) * parameter<"gain", Shape<20>>(Normal{}));
    auto centre = layer<"head", Linear<3>>(hidden) + parameter<"shift", Code>(Normal{});
    auto noise = randn_like(centre);
    auto zeros = sqrt(0 * square(layer<"probe", Linear<17>>(hidden)));
    return std::tuple{centre + 0.1 * noise, noise, argmax<1>(centre), zeros};
  }
};
using Noisy = TestModel<NoisyHeads, Row>;

// Each sample's result depends on the rest of its batch.
struct Centre {
  static auto forward(auto x) { return x - mean<0>(x); }
};
using Centred = TestModel<Sequential<Linear<3, NoBias>, Centre>, Row>;

inline constexpr FunctionLoss focal{[](auto logits, auto label) {
  auto log_p = gather<1>(log_softmax<1>(logits), unsqueeze<1>(label));
  return -square(1 - exp(log_p)) * log_p;
}};

// Each code has to pick its own key out of the batch's.
auto info_nce(auto code, auto key) {
  auto scores = matmul(normalize<1>(code), transpose(key)) / 0.5;
  return logsumexp<1>(scores) - sum<1>(normalize<1>(code) * key) / 0.5;
}

// These two are for `Noisy`, and draw random numbers of their own. The second mixes samples.
inline constexpr FunctionLoss denoising{[](auto outputs) {
  auto code = std::get<0>(outputs);
  return square(code - rand_like(code));
}};
inline constexpr FunctionLoss noisy_contrast{[](auto outputs, auto key) {
  return info_nce(std::get<0>(outputs), key + 0.1 * randn_like(key));
}};

inline auto pairs(Index samples) {
  return TensorDataset{random_batch<Row>(samples, 1), random_batch<Code>(samples, 2)};
}

// Returns the weights, and then the losses. Batches of 11 leave a last one of a single sample.
template <class M>
Elements run(const auto& loss, const auto& policy, Index micro_batches) {
  M model;
  Trainer trainer{model, loss, descent, policy};
  const History history =
      trainer.fit(pairs(23), {.epochs = 2, .batch_size = 11, .micro_batches = micro_batches},
                  Validation{pairs(17), {.batch_size = 7}});
  Elements results = all_values(model);
  results.insert(results.end(),
                 {history.train[0].loss, history.train[1].loss, history.validation[1].loss});
  return results;
}

}  // namespace function_losses
