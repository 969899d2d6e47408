// Tests traced layers and loss functions on any number of ranks, and on each device.
#include <tuple>

#include "mpi/world.hpp"
#include "trace/function_losses.hpp"

namespace mpi_function_loss_test {

using namespace function_losses;

void check_alike(const Elements& found, const Elements& expected) {
  CHECK(distance(found, expected) < 1e-5);
  CHECK(same_on_all_ranks(found));
}

TEST_CASE("Under either policy, loss functions train and evaluate as on one process", "[any]") {
  const Index micro_batches = GENERATE(1, 3);
  const MpiAverage average{world(), {.bucket_bytes = 64}};
  const MpiParameterServer server{world(), {.staleness = 0}};
  const Elements alone = run<Noisy>(denoising, SingleProcess{}, 1);
  check_alike(run<Noisy>(denoising, average, micro_batches), alone);
  check_alike(run<Noisy>(denoising, server, micro_batches), alone);
  check_alike(run<Noisy>(noisy_contrast, average, micro_batches),
              run<Noisy>(noisy_contrast, SingleProcess{}, 1));
}

// The batch norms run on two rows for each sample, on a table with no batch axis, and in a branch
// that the loss ignores.
struct OtherRows {
  static auto forward(auto x) {
    using Norm = BatchNorm1d<Eps<0.1>>;
    auto halves = flatten<0, 1>(unflatten<1, 2, 2>(layer<"body", Linear<4, NoBias>>(x)));
    auto rows = unflatten<0, dynamic, 2>(layer<"rows", Norm>(halves));
    auto columns = cast<float>(positions<1>(halves));
    auto table = layer<"norm", Norm>(parameter<"table", Shape<4, 2>>(Normal{}) + columns);
    return std::tuple{flatten<1, 2>(tanh(matmul(rows, transpose(table)))), layer<"aside", Norm>(x)};
  }
};

TEST_CASE("Batch norm is synchronised over rows that are not the batch", "[any]") {
  using M = TestModel<OtherRows, Row>;
  const FunctionLoss loss{[](auto outputs) { return square(std::get<0>(outputs) - 0.5); }};
  const auto train = [&](const auto& policy) {
    M model;
    // Some of three or four ranks get no sample of the last batch.
    Trainer{model, loss, descent, policy}.fit(pairs(13), {.epochs = 2, .batch_size = 11});
    return all_values(model);
  };
  check_alike(train(MpiAverage{world(), {.bucket_bytes = 64, .sync_batch_norm = true}}),
              train(SingleProcess{}));
}

TEST_CASE("A model that mixes samples is evaluated in whole batches, and not split", "[any]") {
  Centred model;
  Trainer shared{model, MSELoss{}, descent, MpiAverage{world()}};
  check_alike({shared.evaluate(pairs(17), {.batch_size = 5}).loss},
              {Trainer{model, MSELoss{}, descent}.evaluate(pairs(17), {.batch_size = 5}).loss});
  if (world().size() == 1) return;
  const auto [x, y] = to_tensors(pairs(world().rank()));
  const auto refusal = Contains("on several ranks, because the result of mean in \"1\"");
  CHECK_THROWS_WITH(shared.fit(pairs(9)), refusal);
  CHECK_THROWS_WITH(shared.step(x, y), refusal);
  CHECK(same_state(model, Centred{}));
}

TEST_CASE("One rank's bad label in a loss function is thrown on all, which go on", "[any]") {
  Dense model;
  Trainer trainer{model, focal, descent, MpiAverage{world()}};
  const auto x = random_batch<Row>(2, world().rank());
  const bool culprit = world().rank() == world().size() - 1;
  CHECK_THROWS_WITH(trainer.step(x, Labels{0, culprit ? 5 : 1}), Contains("sample 1 has index 5"));
  CHECK(same_state(model, Dense{}));
  trainer.step(x, Labels{0, 1});
  CHECK_FALSE(same_state(model, Dense{}));
  CHECK(same_on_all_ranks(all_values(model)));
}

}  // namespace mpi_function_loss_test
