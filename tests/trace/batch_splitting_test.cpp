// Tests that traced layers and losses give the same results however a batch is split.
#include <tuple>

#include "support/catch.hpp"
#include "trace/function_losses.hpp"

namespace batch_splitting_test {

using namespace function_losses;

TEST_CASE("Random functions and a loss that mixes samples do not depend on micro-batches") {
  const Index micro_batches = GENERATE(2, 5);
  CHECK(distance(run<Noisy>(denoising, SingleProcess{}, micro_batches),
                 run<Noisy>(denoising, SingleProcess{}, 1)) < 1e-5);
  CHECK(distance(run<Noisy>(noisy_contrast, SingleProcess{}, micro_batches),
                 run<Noisy>(noisy_contrast, SingleProcess{}, 1)) < 1e-5);
}

TEST_CASE("A loss's random numbers are its own, and follow the seed and the step") {
  // The mean is 2 if the two draws are independent, and 0 if they are the same.
  const FunctionLoss gap{[](auto outputs) {
    auto noise = std::get<1>(outputs);
    return square(noise - randn_like(noise)) + 0 * std::get<0>(outputs);
  }};
  const auto x = random_batch<Row>(400);
  const auto losses = [&](int seed) {
    Noisy model{Seed{seed}};
    Trainer trainer{model, gap, descent};
    const double before = trainer.evaluate(TensorDataset{x}).loss;
    Elements found{before};
    for (int i = 0; i < 4; ++i) found.push_back(trainer.step(x));
    CHECK(trainer.evaluate(TensorDataset{x}, {.batch_size = 37}).loss == Approx(before));
    return found;
  };
  const Elements first = losses(1);
  for (const double loss : first) CHECK(loss == Approx(2).margin(0.4));
  for (const std::size_t step : {2U, 3U, 4U}) CHECK(first[step] != first[step - 1]);
  CHECK(losses(1) == first);
  CHECK(losses(2)[0] != first[0]);
}

TEST_CASE("A model that mixes samples trains on whole batches only") {
  const auto [x, y] = to_tensors(pairs(6));
  Centred model;
  Trainer trainer{model, MSELoss{}, descent};
  CHECK_THROWS_WITH(trainer.step(x, y, {.micro_batches = 2}),
                    Contains("cannot be trained with micro_batches") &&
                        Contains("mean in \"1\" depends on the whole batch"));
  CHECK(same_state(model, Centred{}));
  const double before = trainer.evaluate(pairs(6)).loss;
  CHECK(loss_of(trainer.step(x, y)) == Approx(before));
  CHECK(trainer.evaluate(pairs(6)).loss < before);
}

}  // namespace batch_splitting_test
