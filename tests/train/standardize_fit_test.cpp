// What fit does with a Standardize.
#include <array>
#include <limits>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace standardize_fit_test {

using namespace lamina;
using namespace support;

using Row = Shape<3>;
using Regressor = TestModel<Sequential<Standardize<>, Linear<1>>, Row>;
using Table = TensorDataset<Batch<Row>, Batch<Shape<1>>>;

// The columns have unlike scales, and the target has a variance of 1.
Table raw_table(Index rows, int seed, float offset = 2000) {
  Batch<Row> x = random_batch<Row>(rows, seed);
  Batch<Shape<1>> y(rows);
  for (Index n = 0; n < rows; ++n) {
    y(n, 0) = 0.6F * x(n, 0) - 0.8F * x(n, 1);
    x(n, 0) = offset + 10 * x(n, 0);
    x(n, 1) = 0.05F + 0.001F * x(n, 1);
    x(n, 2) *= 3e5F;
  }
  return Table{x, y};
}

auto trainer_of(Regressor& model) { return Trainer{model, MSELoss{}, SGD{.lr = 0.1}}; }

TEST_CASE("After three epochs on 350 raw rows, Standardize predicts as well as it trained") {
  Regressor model{Seed{1}};
  auto trainer = trainer_of(model);
  trainer.fit(raw_table(350, 1), {.epochs = 3});
  CHECK(1 - trainer.evaluate(raw_table(100, 2)).loss > 0.99);
}

TEST_CASE("Later fits, loaded weights and resumed runs keep the statistics of the first fit") {
  const Scratch scratch;
  const Checkpoint checkpoint{.directory = scratch / "run", .check_data = false};
  const Table shifted = raw_table(40, 1, 2003);
  Regressor model{Seed{1}};
  trainer_of(model).fit(raw_table(40, 1), {.epochs = 1}, checkpoint);
  const std::vector<float> mean = values_of(model, "0.mean");
  CHECK(mean[0] == Approx(sum<0>(to_tensors(raw_table(40, 1)).inputs)(0) / 40));
  save(model, scratch / "model.safetensors");

  trainer_of(model).fit(shifted);
  CHECK(values_of(model, "0.mean") == mean);

  Regressor loaded;
  load(loaded, scratch / "model.safetensors");
  trainer_of(loaded).fit(shifted);
  CHECK(values_of(loaded, "0.mean") == mean);

  Regressor resumed{Seed{1}};
  trainer_of(resumed).fit(shifted, {.epochs = 2}, checkpoint);
  CHECK(values_of(resumed, "0.mean") == mean);
}

TEST_CASE("A Standardize that nothing has measured stops a step, and a failed fit measures none") {
  Regressor model{Seed{1}};
  auto trainer = trainer_of(model);
  auto [x, y] = to_tensors(raw_table(8, 1));
  CHECK_THROWS_WITH(loss_of(trainer.step(x, y)), Contains("Standardize has no mean and std yet"));

  y(3, 0) = std::numeric_limits<float>::infinity();
  CHECK_THROWS_WITH(trainer.fit(Table{x, y}), Contains("the loss is infinite at step 1"));
  CHECK(same_state(model, Regressor{Seed{1}}));
  std::array<float, 1> output{};
  CHECK_THROWS_WITH(Predictor{model}(x[0], output),
                    Contains("Standardize has no mean and std yet"));
}

}  // namespace standardize_fit_test
