// A loss that couples the samples of a batch, and a network to train with it.
#pragma once

#include <cmath>
#include <vector>

#include "support/models.hpp"

namespace coupled {

using namespace lamina;
using namespace support;

using Row = Shape<3>;
using Code = Shape<2>;
using Encoder = TestModel<Sequential<Linear<6>, Tanh, Dropout<0.25>, Linear<2>>, Row>;
using Normed = TestModel<Sequential<Linear<2, NoBias>, BatchNorm1d<Eps<0.1>>>, Row>;
inline constexpr SGD descent{.lr = 0.2, .momentum = 0.9};

// Each prediction has to pick its own target out of the batch's. It refuses a target above 100.
struct InfoNce {
  LossSum compute(const auto& context) const {
    const auto codes = context.prediction().template to<Cpu>();
    const auto keys = context.target().template to<Cpu>();
    const Index samples = codes.extent(0);
    Batch<Code> gradient(samples);
    LossSum total{.weight = static_cast<double>(samples)};
    for (Index i = 0; i < samples; ++i) {
      if (keys(i, 0) > 100) detail::fail("sample ", context.sample_number(i), " has a bad key");
      const auto score = [&](Index j) {
        return std::exp(codes(i, 0) * keys(j, 0) + codes(i, 1) * keys(j, 1));
      };
      float all = 0;
      for (Index j = 0; j < samples; ++j) all += score(j);
      total.sum -= std::log(score(i) / all);
      for (Index j = 0; j < samples; ++j) {
        const float slope = score(j) / all - (i == j ? 1.0F : 0.0F);
        for (const Index k : {0, 1}) gradient(i, k) += slope * keys(j, k);
      }
    }
    copy(gradient.template to<Tested>(), context.gradient());
    return total;
  }
};

inline auto pairs(Index samples) {
  return TensorDataset{random_batch<Row>(samples, 1), random_batch<Code>(samples, 2)};
}

// The weights and buffers, and then the losses. Batches of 11 leave a last one of a single sample.
template <class M>
Elements run(const auto& policy, Index micro_batches) {
  M model;
  Trainer trainer{model, InfoNce{}, descent, policy};
  const History history =
      trainer.fit(pairs(23), {.epochs = 2, .batch_size = 11, .micro_batches = micro_batches},
                  Validation{pairs(17), {.batch_size = 7}});
  Elements results = all_values(model);
  results.insert(results.end(), {history.train[0].loss, history.train[1].loss,
                                 history.validation[1].loss, trainer.evaluate(pairs(9)).loss});
  return results;
}

}  // namespace coupled
