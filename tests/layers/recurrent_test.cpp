// Each name is a case of tests/interop/cases/recurrent.py.
#include "lamina/layers/recurrent.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <tuple>

#include "lamina/layers/layers.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/network/composition.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace recurrent_test {

using namespace lamina;
using parity::values_of;
using support::Tested;

using Steps = Shape<4, 3>;
using Padded = Inputs<Named<"x", Steps>, Named<"lengths", Of<std::int64_t, Shape<>>>>;
using DeepLstm = LSTM<5, NumLayers<2>, Bidirectional>;
using DeepGru = GRU<5, LastStep, Bidirectional, NumLayers<2>>;
using Dropping = GRU<2, NumLayers<2>, DropoutRate<0.25>>;

template <concepts::Scalar T = float>
auto padded_batch() {
  std::tuple batch{Batch<Steps, Cpu, T>(3), Batch<Shape<>, Cpu, std::int64_t>(3)};
  fill_normal(std::get<0>(batch), Seed{1});
  std::ranges::copy(std::array{1, 4, 3}, std::get<1>(batch).begin());
  return batch;
}

// The output, the input's gradient and the parameters' gradients of a training pass.
template <concepts::Model M>
std::array<parity::Elements, 3> results_of(M model, const auto& x, bool input_gradient = true) {
  auto pass = model.forward(x, {.input_gradient = input_gradient});
  Batch<typename M::Output> dy(3);
  fill_normal(dy, Seed{2});
  model.backward(pass, dy);
  return {
      values_of(pass.output()).elements,
      input_gradient ? values_of(pass.template input_gradient<0>()).elements : parity::Elements{},
      values_of(model.gradients()).elements};
}

TEST_CASE("LSTM and GRU match PyTorch", "[pytorch]") {
  using Chain = Sequential<LSTM<17>, GRU<5, NumLayers<2>, Bidirectional>,
                           LSTM<3, NoBias, Bidirectional, LastStep>>;
  parity::layers<Chain, Steps>("recurrent/chain");
  parity::layers<DeepLstm, Padded>("recurrent/lstm_padded");
  parity::layers<DeepGru, Padded>("recurrent/gru_padded");
  parity::initialisation<Dropping, Steps>("recurrent/initialisation");
}

TEST_CASE("LSTM and GRU have the right gradients") {
  constexpr GradientCheckOptions options{.max_elements = support::on_cpu ? 64 : 3};
  using Net = Sequential<LSTM<2, NumLayers<3>, Bidirectional, DropoutRate<0.25>>, GRU<3, LastStep>>;
  CHECK(check_gradients(Model<Net, Padded, Tested, double>{}, padded_batch<double>(), options) <
        1e-6);
}

TEST_CASE("A recurrent layer numbers its parameters past 9") {
  constexpr const auto& parameters =
      detail::BoundLayer<GRU<1, NumLayers<11>, Bidirectional>, Steps>::parameters;
  STATIC_REQUIRE(parameters[81].name == "weight_hh_l10");
  STATIC_REQUIRE(parameters.back().name == "bias_hh_l10_reverse");
}

TEST_CASE("What is in the padding changes nothing") {
  const Model<DeepLstm, Padded, Tested> model;
  auto batch = padded_batch();
  const auto clean = results_of(model, batch);
  float* x = std::get<0>(batch).data();
  std::fill(x + 3, x + 12, std::numeric_limits<float>::quiet_NaN());
  std::fill(x + 33, x + 36, std::numeric_limits<float>::infinity());
  CHECK(results_of(model, batch) == clean);
}

TEST_CASE("A length out of range is an error that names it and its sample") {
  Model<DeepGru, Padded, Tested> model;
  auto batch = padded_batch();
  for (const std::int64_t length : {-1, 0, 5}) {
    std::get<1>(batch).data()[2] = length;
    CHECK_THROWS_WITH(model.predict(batch), Contains(detail::text("sample 2 has length ", length)));
    CHECK_THROWS_WITH(model.forward(batch), Contains("takes 1 to 4"));
  }
}

TEST_CASE("Freezing some of a recurrent layer leaves the other gradients as they were") {
  const Model<DeepLstm, Padded, Tested> whole;
  const parity::Elements all = results_of(whole, padded_batch())[2];
  for (const char* pattern : {"*_l0*", "weight_ih_l0", "bias_*", "*_l1*"}) {
    CAPTURE(pattern);
    auto model = whole;
    model.freeze(pattern);
    parity::Elements expected = all;
    for (const detail::TensorInfo& entry : detail::Access::entries(model)) {
      if (!detail::matches(pattern, entry.name)) continue;
      std::fill_n(expected.data() + entry.offset / sizeof(float), entry.size(), 0.0);
    }
    CHECK(results_of(model, padded_batch(), false)[2] == expected);
  }
}

// Both have their dropout in the network's second place, which keys the mask.
TEST_CASE("Dropout between recurrent layers is what Dropout would do there") {
  Model<Sequential<Identity, Dropping>, Steps, Tested> stacked;
  Model<Sequential<GRU<2>, Dropout<0.25>, GRU<2>>, Steps, Tested> apart;
  const auto x = std::get<0>(padded_batch());
  const parity::Elements prediction = values_of(stacked.predict(x)).elements;
  CHECK(prediction == values_of(apart.predict(x)).elements);
  CHECK(results_of(stacked, x) == results_of(apart, x));
  for (const double rate : {0.0, 0.5, 1.0}) {
    stacked.set_dropout("1", rate);
    apart.set_dropout("1", rate);
    const auto results = results_of(stacked, x);
    CHECK(results == results_of(apart, x));
    CHECK((results[0] == prediction) == (rate == 0));
  }
}

TEST_CASE("Stacked recurrent layers carry all their state from step to step") {
  const Model<Sequential<LSTM<3, NumLayers<2>>, Dropping>, Steps, Tested> model;
  const auto x = std::get<0>(padded_batch());
  Batch<Shape<4, 2>> streamed(3);
  Predictor predictor{model, Streaming{}};
  const std::size_t before = support::allocations();
  for (Index sample = 0; sample < 3; ++sample) {
    predictor.reset();
    for (Index step = 0; step < 4; ++step) predictor(x[sample][step], streamed[sample][step]);
  }
  const std::size_t after = support::allocations();
  CHECK(after == before);
  CHECK(parity::difference(values_of(streamed), values_of(model.predict(x)), detail::DType::f32)
            .empty());
}

}  // namespace recurrent_test
