// Tests the layers' options that models from other frameworks need. Each name is a case of
// tests/interop/cases/conversions.py.
#include "lamina/layers/layers.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_with_state.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace layer_conversions_test {

using namespace lamina;
using support::Tested;

struct Stateful {
  static auto forward(auto x) {
    const auto start = layer<"start", Linear<40>>(select<1, 0>(x));
    const auto [h0, c0] = chunk<1, 2>(unflatten<1, 8, 5>(start));
    const auto [y, h, c] =
        layer_with_state<"lstm", LSTM<5, NumLayers<2>, Bidirectional>>(x, h0, c0);
    const auto [z, last] = layer_with_state<"gru", GRU<5>>(y, slice<1, 1, 2>(c));
    return cat<1>(mean<1>(z), flatten<1>(cat<1>(h, c, last)));
  }
};

TEST_CASE("LSTM and GRU take and return their states as in PyTorch") {
  parity::layers<Stateful, Shape<4, 3>, double>("conversions/states");
  Model<Stateful, Shape<dynamic, 3>, Tested, double> model;
  Batch<Shape<dynamic, 3>, Cpu, double> x(3, 2);
  fill_normal(x, Seed{1});
  CHECK(check_gradients(model, x.to<Tested>(), {.max_elements = support::on_cpu ? 16 : 2}) < 1e-6);
}

TEST_CASE("An average pool can leave its padding out of the mean") {
  using Pools =
      Sequential<AvgPool2d<3, Stride<2>, Padding<1>, CeilMode, ExcludePadding>, Reshape<3, 12>,
                 AvgPool1d<4, Stride<1>, Padding<2>, ExcludePadding>, Linear<2>>;
  parity::layers<Pools, Shape<3, 5, 6>, double>("conversions/pools");
}

}  // namespace layer_conversions_test
