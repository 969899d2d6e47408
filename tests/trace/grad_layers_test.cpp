// Compares `grad` through each built-in layer with that layer's own backward pass, for seeded
// random weights and inputs. Finite differences then check the derivative of the derivative.
#include <cmath>
#include <cstdint>
#include <limits>
#include <tuple>

#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/trace/grad.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"
#include "trace/grad_networks.hpp"

namespace grad_layers_test {

using namespace lamina;
using namespace support;
using namespace grad_networks;

// The gradient of y * y / 2 with respect to y is y, which the test gives to `backward`.
template <class Net>
struct Probe {
  static auto forward(auto x, auto... padding) {
    const auto y = layer<"net", Net>(x, padding...);
    return std::tuple{y, grad(y * y / 2, x)};
  }
};

template <class Net, class In>
auto probe(int seed) {
  TestModel<Probe<Net>, In, double> model{Seed{seed}};
  Tensor<Shape<dynamic>, Tested, double> noise(model.parameters().size());
  fill_normal(noise, Seed{seed + 100}, 0, 0.2);
  model.parameters() += noise;
  return model;
}

// Returns the result of `grad`, after it has checked that against the backward pass.
Elements checked_slope(auto& model, const auto& x) {
  auto pass = model.forward(x, {.input_gradient = true});
  const auto [y, slope] = pass.output();
  model.backward(pass, std::tuple{y, zeros_like(slope)});
  const Elements expected = elements(pass.template input_gradient<0>());
  CHECK(distance(slope, expected) < 1e-12);
  CHECK(distance(expected, Elements(expected.size())) > 1e-4);
  return elements(slope);
}

template <class Net, class In>
void check_layers() {
  for (int seed = 1; seed <= 3; ++seed) {
    auto model = probe<Net, In>(seed);
    checked_slope(model, random_batch<In, double>(2 * seed - 1, seed));
  }
  CHECK(check_gradients(probe<Net, In>(4), random_batch<In, double>(2), {.max_elements = 6}) <
        1e-6);
}

TEST_CASE("grad equals the backward pass of the dense layers, convolutions and pools") {
  check_layers<Dense, Rows>();
  check_layers<Images, Picture>();
  check_layers<Signals, Signal>();
}

TEST_CASE("grad follows a batch norm's choice of statistics") {
  auto model = probe<Norms, Picture>(1);
  set_values(model, "net.0.std", {0.5, 1, 2, 4});
  const auto x = random_batch<Picture, double>(3);
  const Elements with_batch = checked_slope(model, x);
  CHECK(check_gradients(model, x, {.max_elements = 6}) < 1e-6);
  // With one sample, only the BatchNorm1d falls back on its running statistics.
  checked_slope(model, random_batch<Picture, double>(1));

  model.freeze("net.1", {.statistics = true});
  CHECK(distance(checked_slope(model, x), with_batch) > 1e-3);
  model.freeze("net.9", {.statistics = true});
  CHECK(distance(checked_slope(model, x), std::get<1>(model.predict(x))) < 1e-12);
  CHECK(check_gradients(model, x, {.max_elements = 6}) < 1e-6);
  model.unfreeze();
  CHECK(distance(checked_slope(model, x), with_batch) < 1e-12);
}

struct OnlySlope {
  static auto forward(auto x) { return grad(layer<"scale", Standardize<>>(x), x); }
};

TEST_CASE("grad through Standardize throws until its statistics are set") {
  TestModel<OnlySlope, Shape<2>, double> model;
  const auto x = random_batch<Shape<2>, double>(1);
  CHECK_THROWS_WITH(model.predict(x), Contains("Standardize"));
  set_values(model, "scale.std", {0.5, 4});
  CHECK(elements(model.predict(x)) == Elements{2, 0.25});
}

struct PoolSlope {
  static auto forward(auto x) {
    const auto y = layer<"pool", MaxPool2d<3, Stride<2>, Padding<1>>>(x);
    return std::tuple{y, grad(y, x)};
  }
};

TEST_CASE("grad chooses the element that a max pool does among ties, infinities and NaN") {
  TestModel<PoolSlope, Picture, double> model;
  auto x = random_batch<Picture, double>(16);
  for (double& element : x) {
    element = std::round(element);
    if (element > 1) element = std::numeric_limits<double>::quiet_NaN();
    if (element < 0) element = -std::numeric_limits<double>::infinity();
  }
  auto pass = model.forward(x, {.input_gradient = true});
  const auto [y, slope] = pass.output();
  model.backward(pass, std::tuple{ones_like(y), zeros_like(slope)});
  CHECK(elements(slope) == elements(pass.input_gradient()));
}

TEST_CASE("grad uses the masks that dropout drew, at the rate that set_dropout gave") {
  using Net = Sequential<Dropout<0.25>, Encoder<DropoutRate<0.25>>, Reshape<2, 3, 5>, Dropout<>>;
  auto model = probe<Net, Sequence>(1);
  const auto x = random_batch<Sequence, double>(3);
  const Elements first = checked_slope(model, x);
  CHECK(distance(checked_slope(model, x), first) > 1e-3);
  CHECK(check_gradients(model, x, {.max_elements = 6}) < 1e-6);

  model.set_dropout("net.1", 0.6);
  model.set_dropout("net.0", 0);
  checked_slope(model, x);
  model.set_dropout("*", 0);
  CHECK(distance(checked_slope(model, x), std::get<1>(model.predict(x))) < 1e-12);
}

// The two dropouts have one shape, so their masks are drawn from the same ones.
struct MaskSlope {
  static auto forward(auto x) {
    const auto y = layer<"net", Sequential<Dropout<0.25>, Dropout<0.5>>>(x);
    return x * grad(grad(y * y / 2, x) * x / 2, x) - y * y;
  }
};

TEST_CASE("Nested derivatives share a dropout's mask") {
  TestModel<MaskSlope, Shape<40>, double> model;
  const auto pass = model.forward(random_batch<Shape<40>, double>(3));
  CHECK(distance(pass.output(), Elements(120)) < 1e-12);
}

TEST_CASE("grad gives zeros where attention leaves a query with no key") {
  auto model = probe<MultiheadAttention<3>, PaddedSequence>(1);
  const Batch<Shape<5>, Cpu, std::uint8_t> padding{
      {0, 0, 0, 0, 0}, {1, 0, 7, 0, 1}, {1, 1, 1, 1, 1}};
  const Elements slope =
      checked_slope(model, std::tuple{random_batch<Sequence, double>(3), padding});
  CHECK(Elements(slope.end() - Sequence::size, slope.end()) == Elements(Sequence::size));
}

}  // namespace grad_layers_test
