// What the tests of training on a GPU share.
#pragma once

#include "support/catch.hpp"
#include "support/models.hpp"

namespace gpu_comparison {

using namespace lamina;
using namespace support;

using Dense = Sequential<Linear<8>, BatchNorm1d<>, Tanh, Dropout<>, Linear<3>>;
using OnGpu = Model<Dense, Shape<4>, Cuda>;

template <class Net, class In>
void require_the_same_steps(Index samples) {
  constexpr Index classes = Model<Net, In>::Output::size;
  const auto x = random_batch<In>(samples);
  const Labels y = cycling_labels(samples, classes);
  Model<Net, In, Cpu> on_host;
  Model<Net, In, Cuda> on_gpu;
  Trainer host_trainer{on_host, CrossEntropyLoss{}, SGD{}};
  Trainer gpu_trainer{on_gpu, CrossEntropyLoss{}, SGD{}};
  for (int i = 0; i < 2; ++i) {
    REQUIRE(loss_of(gpu_trainer.step(x, y)) ==
            Approx(loss_of(host_trainer.step(x, y))).epsilon(1e-5));
  }
  REQUIRE(distance(on_gpu.gradients(), on_host.gradients()) < 1e-4);
  REQUIRE(distance(on_gpu.predict(x), on_host.predict(x)) < 1e-4);
}

}  // namespace gpu_comparison
