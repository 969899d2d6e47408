// Compares the elementwise functions, the activations and the losses with PyTorch's.
#include <cstdint>

#include "lamina/trace/functions/activations.hpp"
#include "lamina/trace/functions/assignments.hpp"
#include "lamina/trace/functions/comparisons.hpp"
#include "lamina/trace/functions/losses.hpp"
#include "lamina/trace/functions/making.hpp"
#include "trace/function_parity.hpp"

namespace pointwise_test {

using namespace lamina;

constexpr parity::FunctionChecks at_special_points{.finite_differences = false,
                                                   .empty_batch = false};

struct Unary {
  static void list(auto& check, auto x) {
    check("neg", -x);
    check("abs", abs(x));
    check("sign", sign(x));
    check("floor", floor(x));
    check("ceil", ceil(x));
    check("round", round(x));
    check("square", square(x));
    check("sqrt", sqrt(x));
    check("rsqrt", rsqrt(x));
    check("reciprocal", reciprocal(x));
    check("exp", exp(x));
    check("expm1", expm1(x));
    check("log", log(x));
    check("log1p", log1p(x));
    check("sin", sin(x));
    check("cos", cos(x));
    check("tanh", tanh(x));
    check("erf", erf(x));
    check("isnan", isnan(x));
    check("relu", relu(x));
    check("leaky_relu", leaky_relu(x));
    check("elu", elu(x));
    check("gelu", gelu(x));
    check("silu", silu(x));
    check("sigmoid", sigmoid(x));
    check("softplus", softplus(x));
    check("hardswish", hardswish(x));
    check("hardsigmoid", hardsigmoid(x));
    check("zeros_like", zeros_like(x));
    check("ones_like", ones_like(x));
    check("leaky_relu_2", leaky_relu(x, 2));
    check("elu_half", elu(x, 0.5));
    check("gelu_tanh", gelu(x, {.approximate_tanh = true}));
    check("softplus_options", softplus(x, {.beta = 2, .threshold = 1.5}));
    check("clamp", clamp(x, -0.5, 1));
    check("clamp_crossed", clamp(x, 1, -0.5));
    for (const double n : {0., 1., 2., 3., 4., 5., 0.5, -0.5, -1., -2., 1.5}) {
      check(detail::text("x^", n), pow(x, n));
    }
    check("2^x", pow(2, x));
    check("full_like", full_like(x, 2.5));
  }
};

TEST_CASE("Functions of one operand match PyTorch") {
  parity::functions<Unary, Shape<3>>("pointwise/positive");
  parity::functions<Unary, Shape<3>>("pointwise/kinks", at_special_points);
  parity::functions<Unary, Shape<3>>("pointwise/extremes", at_special_points);
}

struct Binary {
  static void list(auto& check, auto x, auto y) {
    check("add", x + y);
    check("subtract", x - y);
    check("multiply", x * y);
    check("divide", x / y);
    check("numbers", (2 - x) * 3 + 1.5 / y - x / 4);
    check("maximum", maximum(x, y));
    check("minimum", minimum(x, y));
    check("pow", pow(x, y));
    check("less", x < y);
    check("greater", x > y);
    check("less_equal", x <= y);
    check("greater_equal", x >= y);
    check("equal", x - y == 0);
    check("not_equal", 0 != x - y);
    check("logic", (x > 0 && 1 > y) || !(x >= -1));
    check("logic_of_reals", (x && y) || !x);
    check("where", where(x > y, x * y, y));
    check("where_number", where(x > y, 0.5, x));
    check("where_integers", where(x > y, 1, 0));
    check("masked", x * (y > 0));
    check("clamp", clamp(x, y, 1));
    check("clamp_above", clamp(x, 0, y));
    check("softmax", softmax<1>(x + y));
    check("log_softmax", log_softmax<-1>(x + y));
    x += y;
    x *= y;
    x -= y;
    x /= y;
    check("assignments", x);
  }
};

TEST_CASE("Functions that broadcast match PyTorch") {
  parity::functions<Binary, Shape<3>, Shape<1>>("pointwise/pairs");
  parity::functions<Binary, Shape<3>, Shape<1>>("pointwise/ties", at_special_points);
  parity::functions<Binary, Shape<3>, Shape<1>>("pointwise/non_finite", at_special_points);
}

struct Integers {
  static void list(auto& check, auto x, auto n, auto bytes) {
    check("add", n + bytes);
    check("wraps", bytes * 3 - 7);
    check("times_reals", n * x);
    check("maximum", maximum(n, bytes));
    check("minimum", minimum(bytes, 100));
    check("clamp", clamp(n, -2, 3));
    check("unary", abs(n) * sign(n) + relu(n) - square(n) + floor(round(-n)));
    check("pow", pow(n, 5) + pow(n, 0));
    check("reals_to_integers", pow(x, n));
    check("half", n > 0.5);
    check("isnan", isnan(n));
    check("where", where(n > 0, n, -1));
    check("where_mixed", where(n != 0, n, x));
    check("to_bool", cast<bool>(bytes));
    check("to_bytes", cast<std::uint8_t>(n));
    check("to_int32", cast<std::int32_t>(x * 3));
    check("to_int64", cast<std::int64_t>(n > 0));
    check("full_like", full_like(n, -3) + ones_like(bytes) + zeros_like(n));
    check("one_hot", one_hot<6>(abs(n)));
    check("positions", positions<-1>(x));
    check("positions_in_batch", positions<0>(x));
  }
};

TEST_CASE("Functions of integers match PyTorch") {
  using Four = Shape<4>;
  parity::functions<Integers, Four, Of<std::int32_t, Four>, Of<std::uint8_t, Four>>(
      "pointwise/integers");
}

struct Losses {
  static void list(auto& check, auto x, auto p, auto labels) {
    check("labels", cross_entropy(x, labels));
    check("ignored", cross_entropy(x, maximum(labels, 1), {.ignore_index = 1}));
    check("smoothed", cross_entropy(x, labels, {.label_smoothing = 0.25}));
    check("probabilities", cross_entropy(x, p));
    check("smoothed_probabilities", cross_entropy(x, p, {.label_smoothing = 0.25}));
    check("binary", binary_cross_entropy_with_logits(x, p));
    check("mse", mse_loss(x, p));
    check("kl", kl_div(x, p));
    check("kl_of_logs", kl_div(x, p, {.log_target = true}));
    check("kl_of_zeros", kl_div(x, floor(p)));
    check("softmax", softmax<1>(x));
    check("log_softmax", log_softmax<1>(x));
  }
};

TEST_CASE("The loss functions match PyTorch") {
  using Logits = Shape<3, 2>;
  using Classes = Of<std::int64_t, Shape<2>>;
  parity::functions<Losses, Logits, Logits, Classes>("pointwise/losses");
  parity::functions<Losses, Logits, Logits, Classes>("pointwise/huge_logits", at_special_points);
  parity::functions<Losses, Logits, Logits, Classes>("pointwise/masked_logits", at_special_points);
}

}  // namespace pointwise_test
