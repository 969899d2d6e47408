// Tests that lengths and masks reach traced layers, and that NaN in the padding reaches nothing.
#include <cmath>
#include <cstdint>
#include <limits>
#include <tuple>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace traced_padding_test {

using namespace lamina;
using support::distance;

using Steps = Shape<4, 2>;
using In = Inputs<Named<"x", Steps>, Named<"lengths", Of<std::int64_t, Shape<>>>>;

// Checks that the results and all the gradients are the same with zeros and NaN as the padding.
template <class Net>
void check_padding_is_ignored() {
  support::TestModel<Net, In, double> model;
  const Labels lengths{2, 4, 1};
  const auto run = [&](double padding) {
    auto x = support::random_batch<Steps, double>(3);
    for (Index n = 0; n < 3; ++n) {
      for (Index t = lengths(n); t < 4; ++t) x(n, t, 0) = x(n, t, 1) = padding;
    }
    const std::tuple inputs{x, lengths};
    model.zero_grad();
    auto pass = model.forward(inputs, {.input_gradient = true});
    model.backward(pass, model.predict(inputs));
    support::Elements all = support::elements(model.gradients());
    for (const double one : support::elements(pass.output())) all.push_back(one);
    for (const double one : support::elements(pass.input_gradient())) all.push_back(one);
    if (padding == 0) CHECK(check_gradients(model, inputs, {.max_elements = 6}) < 1e-7);
    return all;
  };
  CHECK(distance(run(std::numeric_limits<double>::quiet_NaN()), run(0)) == 0);
}

struct Turn {
  static auto forward(auto x) { return transpose<1, 2>(x); }
};

struct Encoder {
  static auto forward(auto x, auto lengths) {
    auto mixed = tanh(linear(x, parameter<"mix", Shape<2, 2>>(Normal{})));
    auto by_step = unflatten<0, dynamic, 4>(layer<"step", Linear<2>>(flatten<0, 1>(mixed)));
    auto y = layer<"rnn", LSTM<2>>(cat<2>(by_step, slice<2, 0, 1>(mixed)), lengths);
    return sum<1>(y) / unsqueeze<1>(cast<double>(lengths));
  }
};

TEST_CASE("Lengths reach a traced layer, and NaN padding stays out through any functions") {
  check_padding_is_ignored<Sequential<Linear<2>, Turn, Conv1d<2, 1>, Turn, Encoder, Linear<2>>>();
}

struct Attend {
  static auto forward(auto x, auto lengths) {
    auto y = layer<"in", Linear<2>>(x) + layer<"position", Embedding<4, 2>>(positions<1>(x));
    auto mask = positions<1>(x) >= unsqueeze<1>(lengths);
    y = layer<"attention", MultiheadAttention<1>>(y, mask);
    return sum<1>(where(unsqueeze<2>(mask), 0, y));
  }
};

TEST_CASE("A mask that forward computes after its first layer still keeps NaN padding out") {
  check_padding_is_ignored<Attend>();
}

// A Sequential passes padding past a traced layer that moves the time axis, to a built-in one.
using Turned = Model<Sequential<Turn, Turn, LSTM<2>>, In>;
static_assert(std::same_as<Turned::Output, Steps>);

struct CountPadding {
  static auto forward(auto /*x*/, auto mask) { return sum<1>(mask); }
};

TEST_CASE("A mask bypasses a traced layer with one input, and reaches one with two") {
  using Masked = Inputs<Named<"x", Steps>, Named<"mask", Of<std::uint8_t, Shape<4>>>>;
  const support::TestModel<Sequential<Turn, CountPadding>, Masked, double> model;
  const Batch<Shape<4>, Cpu, std::uint8_t> mask{{0, 1, 1, 1}, {0, 0, 0, 1}};
  CHECK(model.predict(std::tuple{Batch<Steps, Cpu, double>(2), mask}) == Labels{3, 1});
}

}  // namespace traced_padding_test
