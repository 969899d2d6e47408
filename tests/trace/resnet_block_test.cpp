// Compares a ResNet block that is written as a `forward` with the same block as a composition, and
// tests the summary and the profile of traced layers.
#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <tuple>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace resnet_block_test {

using namespace lamina;
using support::distance;
using support::profile_of;
using Rows = std::vector<std::string>;

using Picture = Shape<2, 3, 3>;
using Conv = Conv2d<2, 3, Padding<1>, NoBias>;

struct Block {
  static auto forward(auto x) {
    auto y = relu(layer<"0.body.1", BatchNorm2d<>>(layer<"0.body.0", Conv>(x)));
    y = layer<"0.body.4", BatchNorm2d<>>(layer<"0.body.3", Conv>(y));
    return relu(y + x);
  }
};
using Composed =
    Sequential<Residual<Sequential<Conv, BatchNorm2d<>, ReLU, Conv, BatchNorm2d<>>>, ReLU>;

TEST_CASE("A traced ResNet block has the plan and the results of the composition") {
  support::TestModel<Repeat<2, Block>, Picture> traced;
  support::TestModel<Repeat<2, Composed>, Picture> composed;
  CHECK(parameter_names(traced) == parameter_names(composed));
  CHECK(count_parameters(traced) == composed.parameter_count);
  const auto x = support::random_batch<Picture>(4);
  CHECK(profile_of(traced, x) == profile_of(composed, x));
  const auto total = [](const std::string& table) { return table.substr(table.rfind(' ')); };
  CHECK(total(traced.summary()) == total(composed.summary()));
  for (std::size_t i = 0; i < 3; ++i) {
    const detail::Plan& mine = detail::Access::plans(traced).plans[i];
    const detail::Plan& theirs = detail::Access::plans(composed).plans[i];
    CHECK(mine.forward.size() == theirs.forward.size());
    CHECK(mine.backward.size() == theirs.backward.size());
  }

  auto traced_pass = traced.forward(x);
  auto composed_pass = composed.forward(x);
  traced.backward(traced_pass, x);
  composed.backward(composed_pass, x);
  CHECK(distance(traced_pass.output(), composed_pass.output()) == 0);
  CHECK(distance(traced.gradients(), composed.gradients()) == 0);
  CHECK(distance(traced.predict(x), composed.predict(x)) == 0);

  // Folding changes the rounding, so equal bits show that both fold their batch norms.
  std::array<float, Picture::size> mine{};
  std::array<float, Picture::size> theirs{};
  Predictor{traced}(x[0], mine);
  Predictor{composed}(x[0], theirs);
  CHECK(mine == theirs);
  CHECK(distance(mine, traced.predict(x)[0]) < 1e-5);
  const auto frozen = make_plan(detail::Access::plans(traced).graph, detail::PlanMode::frozen);
  CHECK(std::ranges::count_if(frozen.forward, [](const detail::Operation& operation) {
          return operation.folded_norm != detail::no_value;
        }) == 4);
}

struct Gate {
  static auto forward(auto x) {
    return x * sigmoid(linear(x, parameter<"weight", Shape<4, 4>>(Normal{})));
  }
};

struct Head {
  static auto forward(auto x) {
    auto y = layer<"fc", Linear<4>>(layer<"gate", Gate>(layer<"fc", Linear<4>>(x)));
    if (!is_training()) y = layer<"calibrate", Linear<4>>(y);
    return std::tuple{y * parameter<"scale", Shape<>>(Constant{1}), argmax<1>(y)};
  }
};

TEST_CASE("The summary and the profile have rows for layers, and none twice") {
  const support::TestModel<Sequential<Head>, Shape<4>> model;
  CHECK(count_parameters(model) == 57);
  CHECK(model.summary() ==
        "Name         Layer   Output   Parameters  FLOPs\n"
        "             Input   [4]\n"
        "0.fc         Linear  [4]              20     64\n"
        "0.gate       Gate    [4]              16     40\n"
        "0            Head    [4], []           1      4\n"
        "0.calibrate  Linear  [4]              20      0\n"
        "Total                                 57    108\n");
  const auto x = support::random_batch<Shape<4>>(10);
  const Rows rows = profile_of(model, x);
  REQUIRE(rows.size() >= 4);
  // The first use of "fc" needs no gradient for its input.
  CHECK(rows[0] == "0.fc|Linear|640|960");
  // The backward pass has two GEMMs, and 80 elementwise operations.
  CHECK(rows[1] == "0.gate|linear|320|720");
  CHECK(rows.back() == "0|argmax|40|-");
  CHECK(std::ranges::count_if(rows, [](const auto& row) { return row.starts_with("0.fc"); }) == 1);
  CHECK_THAT(profile(model, x, {.repeats = 1}), Contains("0.gate  linear"));
}

}  // namespace resnet_block_test
