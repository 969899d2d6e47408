// The elementwise functions, activations and losses of traced values and tensors.
#include <cstdint>
#include <lamina/lamina.hpp>
#include <tuple>

#include "expect.hpp"

namespace api::pointwise_names {
using namespace lamina;

using Rows = Batch<Shape<3>>;
using Mask = Batch<Shape<3>, Cpu, bool>;
using Vector = Tensor<Shape<3>>;

void arithmetic(Rows& x, const Vector& v, const Mask& mask) {
  expect<Rows>((x + v - v) * mask / v);
  expect<Rows&>((((x += v) -= v) *= mask) /= v);
  expect<Rows>(minimum(maximum(x, v), v));
  expect<Rows>(clamp(x, v, 1));
  expect<Rows>(pow(pow(2, x), v));
  expect<Mask>(cast<bool>(x));
}

void comparisons(const Rows& x, const Vector& v) {
  expect<Mask>((x < v && x <= 1) || !(x > v) || 1 >= x);
  expect<Mask>(x == 0 || 0 != x || isnan(x));
  expect<bool>(x != -x);
  expect<Rows>(where(x > 0, x, 0));
  expect<Batch<Shape<3>, Cpu, std::int64_t>>(where(x > 0, 1, 0));
}

void maths(const Rows& x) {
  expect<Rows>(sign(floor(ceil(round(square(x))))));
  expect<Rows>(rsqrt(reciprocal(expm1(log1p(erf(x))))));
}

void activations(const Rows& x) {
  expect<Rows>(silu(hardswish(hardsigmoid(x))));
  expect<Rows>(leaky_relu(leaky_relu(x), 0.2));
  expect<Rows>(elu(elu(x), 0.5));
  expect<Rows>(gelu(gelu(x), GeluOptions{.approximate_tanh = true}));
  expect<Rows>(softplus(softplus(x), SoftplusOptions{.beta = 2, .threshold = 10}));
}

void making(const Rows& x, const Labels& labels) {
  expect<Rows>(zeros_like(ones_like(full_like(x, 2))));
  expect<Rows>(rand_like(randn_like(x, Seed{1}), Seed{2}));
  expect<Batch<Shape<3>, Cpu, std::int64_t>>(one_hot<3>(labels));
  expect<Tensor<Shape<1, 3>, Cpu, std::int64_t>>(positions<1>(x));
}

void losses(const Rows& x, const Labels& labels) {
  const CrossEntropyOptions options{.ignore_index = 0, .label_smoothing = 0.1};
  expect<Batch<Shape<>>>(cross_entropy(x, labels, options));
  expect<Batch<Shape<>>>(cross_entropy(x, x));
  expect<Rows>(binary_cross_entropy_with_logits(x, mse_loss(x, x)));
  expect<Rows>(kl_div(x, kl_div(x, x), KlDivOptions{.log_target = true}));
}

// These are the forms that only traced values have.
struct OnTracedValues {
  static auto forward(auto x) {
    x += abs(sqrt(exp(log(sin(cos(tanh(-x)))))));
    x -= relu(sigmoid(softmax<1>(log_softmax<-1>(x))));
    x *= rand_like(x) + randn_like(x) + zeros_like(ones_like(full_like(x, 2)));
    x /= clamp(pow(x, 2), 0, 1);
    return std::tuple{cast<float>(x == x), cast<std::int64_t>(x != x)};
  }
};

void traced() { const Model<OnTracedValues, Shape<3>> model; }

}  // namespace api::pointwise_names
