// Tests the planning of traced code where layouts, simplification and long loops meet.
#include <cstdint>
#include <tuple>

#include "lamina/layers/layers.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/ops/ops.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"

namespace planning_test {
using namespace lamina;
using support::Tested;

struct Segment {
  static auto forward(auto x) {
    auto scores = layer<"conv", Conv2d<2, 1>>(x);
    return std::tuple{scores, scores > 0, cast<std::int64_t>(scores * 10)};
  }
};

TEST_CASE("Booleans and integers that follow a convolution come back in PyTorch's order") {
  const Model<Segment, Shape<2, 2, 3>, Tested> model;
  Batch<Shape<2, 2, 3>> x(3);
  fill_normal(x, Seed{1});
  const auto [scores, mask, rounded] = model.predict(x);
  REQUIRE(mask == (scores > 0));
  REQUIRE(rounded == cast<std::int64_t>(scores * 10));
}

enum class Case : std::uint8_t {
  constant_condition,
  scatters,
  derived_weight,
  batch_as_number,
  missing_axis,
  two_initialisers,
  running_mean,
};

// The case is chosen at run time, so that all of them compile one type of model.
inline Case chosen = Case::constant_condition;
inline int steps = 0;

struct Chosen {
  static auto forward(auto x) {
    using Value = decltype(x);
    Value h = layer<"first", Linear<4>>(x);
    if (chosen == Case::constant_condition) {
      h = where(is_training(), h, layer<"unused", Linear<4>>(sin(h)));
    } else if (chosen == Case::scatters) {
      const auto index = expand_as(positions<1>(x), x);
      h = zeros_like(x);
      for (int i = 0; i < steps; ++i) h = scatter_add<1>(h, index, x);
    } else if (chosen == Case::derived_weight) {
      const auto weight = normalize<1>(parameter<"weight", Shape<4, 4>>(Normal{}));
      for (int i = 0; i < steps; ++i) h = tanh(linear(h, weight));
    } else if (chosen == Case::batch_as_number) {
      h = h / x.shape[0];
    } else if (chosen == Case::missing_axis) {
      h = h * x.shape[2];
    } else if (chosen == Case::two_initialisers) {
      h = h * parameter<"a", Shape<4>>(Constant{1}) + parameter<"a", Shape<4>>(Constant{0});
    } else {
      h = layer<"norm", BatchNorm1d<>>(h) + buffer<"norm.running_mean", Shape<4>>(Constant{0});
    }
    return h;
  }
};

using ChosenModel = Model<Chosen, Shape<4>, Tested, double>;

inline ChosenModel model_of(Case which, int count = 0) {
  chosen = which;
  steps = count;
  return ChosenModel{};
}

TEST_CASE("A branch that a constant condition drops passes no gradient") {
  Batch<Shape<4>, Cpu, double> x(3);
  fill_normal(x, Seed{1});
  REQUIRE(check_gradients(model_of(Case::constant_condition), x) < 1e-7);
  REQUIRE(check_gradients(model_of(Case::derived_weight, 5), x) < 1e-7);
}

TEST_CASE("A long loop of scatters does not exhaust the stack") {
  const Batch<Shape<4>, Cpu, double> x{{1, 2, 3, 4}};
  REQUIRE(model_of(Case::scatters, 4000).predict(x) == x * 4000);
}

TEST_CASE("The gradients of a derived weight share their memory across the steps of a loop") {
  const auto fixed_bytes = [](int count) {
    const auto model = model_of(Case::derived_weight, count);
    return detail::ArenaLayout{}.arrange(detail::Access::plans(model).training.buffers, 0);
  };
  REQUIRE(fixed_bytes(200) == fixed_bytes(100));
}

TEST_CASE("A forward whose result would be arbitrary is refused") {
  REQUIRE_THROWS_WITH(model_of(Case::batch_as_number), Contains("is the batch size"));
  REQUIRE_THROWS_WITH(model_of(Case::missing_axis), Contains("has no axis 2"));
  REQUIRE_THROWS_WITH(model_of(Case::two_initialisers), Contains("two initialisers"));
  REQUIRE_THROWS_WITH(model_of(Case::running_mean), Contains("BatchNorm1d may update"));
}

}  // namespace planning_test
