// Losses that are functions, and training without targets.
#include <concepts>
#include <lamina/lamina.hpp>
#include <tuple>

#include "expect.hpp"

namespace api::function_loss_names {
using namespace lamina;

using Rows = Batch<Shape<2>>;

static_assert(std::same_as<TensorDataset<Rows>::Target, std::tuple<>>);
static_assert(concepts::Dataset<TensorDataset<Rows>>);

void train_with_functions(Model<Linear<2>, Shape<2>>& model, const Rows& x) {
  const FunctionLoss error{[scale = 2.0](auto y, auto target) { return scale * abs(y - target); }};
  static_assert(concepts::Loss<decltype(FunctionLoss{error.function})>);
  Trainer{model, error, SGD{}}.step(x, x);

  Trainer trainer{model, FunctionLoss{[](auto y) { return square(y); }}, SGD{}};
  trainer.step(x);
  trainer.step(x, {.micro_batches = 2});
  expect<TensorDataset<Rows>>(TensorDataset{x});
  expect<History>(trainer.fit(TensorDataset{x}));
}

}  // namespace api::function_loss_names
