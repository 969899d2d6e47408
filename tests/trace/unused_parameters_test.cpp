// Tests that an update skips the parameters that get no gradient, as PyTorch's optimisers do.
#include <tuple>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace unused_parameters_test {

using namespace lamina;
using namespace support;

struct Heads {
  static auto forward(auto x) {
    layer<"unused", Linear<2>>(x * parameter<"idle", Shape<2>>(Normal{}));
    auto y =
        x * parameter<"gain", Shape<2>>(Normal{}) * detach(parameter<"fixed", Shape<2>>(Normal{}));
    return std::tuple{y, layer<"aside", Linear<2>>(y) + parameter<"shift", Shape<2>>(Normal{})};
  }
};

TEST_CASE("Weight decay and momentum leave the parameters that the loss does not depend on") {
  using M = TestModel<Heads, Shape<2>>;
  const M before;
  M model;
  // The gradient of the gain is zero, but it has one, so it decays.
  const FunctionLoss loss{[](auto outputs) { return 0 * std::get<0>(outputs); }};
  Trainer trainer{model, loss, SGD{.lr = 0.5, .momentum = 0.5, .weight_decay = 0.5}};
  const auto x = random_batch<Shape<2>>(4);
  trainer.step(x);
  trainer.step(x);
  trainer.step(x, StepOptions{.micro_batches = 2});
  for (const char* name :
       {"unused.weight", "idle", "fixed", "aside.weight", "aside.bias", "shift"}) {
    INFO(name);
    CHECK(values_of(model, name) == values_of(before, name));
  }
  // PyTorch multiplies it by 3/4 in one step, by 7/16 in two, and by 11/64 in three.
  CHECK(values_of(model, "gain")[0] == Approx(values_of(before, "gain")[0] * 11 / 64));
}

}  // namespace unused_parameters_test
