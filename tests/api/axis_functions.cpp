// The reductions, shapes, parts and products, on tensors and on traced values.
#include <cstdint>
#include <lamina/lamina.hpp>
#include <tuple>

#include "expect.hpp"

namespace api::axis_function_names {
using namespace lamina;

using Images = Batch<Shape<2, 3, 4>>;
using Matrix = Tensor<Shape<3, 4>>;
using Ids = Tensor<Shape<3, 2>, Cpu, std::int32_t>;

void reductions(const Images& x) {
  using Means = Batch<Shape<2>>;
  expect<Means>(sum<2, 3>(x) + mean<2, 3>(x) + amax<2, 3>(x) + amin<-1, -2>(x));
  expect<Means>(var<2, 3>(x, VarOptions{.correction = 0}) + logsumexp<2, 3>(x));
  expect<float>(var(x));
  expect<float>(logsumexp(x));
  expect<Images>(cumsum<1>(x));
  expect<Images>(normalize<1>(x, NormalizeOptions{.p = 1, .eps = 1e-6}));
}

void shapes(const Images& x, const Matrix& matrix) {
  expect<Tensor<Shape<1, 3, 4, 1>>>(unsqueeze<0, -1>(matrix));
  expect<Matrix>(squeeze<0>(unsqueeze<0>(matrix)));
  expect<Batch<Shape<24>>>(flatten<1, 3>(x));
  expect<Batch<Shape<2, 3, 2, 2>>>(unflatten<3, 2, dynamic>(x));
  expect<Batch<Shape<3, 4, 2>>>(permute<0, 2, 3, 1>(x));
  expect<Images>(flip<2, 3>(expand_as(matrix, x)));
  for (const auto mode :
       {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    expect<Batch<Shape<2, 4, 7>>>(pad<1, 2, 0, 1>(x, PadOptions{.mode = mode, .value = 0}));
  }
  using enum Interpolation;
  expect<Batch<Shape<2, 5, 6>>>(
      interpolate<5, 6>(x, InterpolateOptions{.mode = bilinear, .align_corners = true}));
  expect<Batch<Shape<2, 5, 6>>>(interpolate<5, 6>(x, {.mode = nearest}));
  expect<Batch<Shape<2, 5>>>(interpolate<5>(flatten<2>(x), {.mode = Interpolation::linear}));
  expect<Batch<Shape<1, 2, 2, 2>>>(interpolate<2, 2, 2>(unsqueeze<1>(x), {.mode = trilinear}));
  expect<Batch<Shape<2, 4, 6>>>(interpolate<ScaleFactor<3, 2>>(x, {.mode = bilinear}));
  expect<Images>(interpolate_as(interpolate<ScaleFactor<2>>(x), x));
}

void conversions(const Images& x, const Matrix& matrix, const Ids& ids) {
  expect<Batch<Shape<6, 4>>>(reshape<dynamic, 6, 4>(x));
  expect<Tensor<Shape<5, 3, 4>>>(expand<5, dynamic, 4>(unsqueeze<0>(matrix)));
  expect<Tensor<Shape<>, Cpu, std::int64_t>>(numel<0, 1>(x));
  expect<Batch<Shape<2, 3, 2, 2>>>(unfold<3, 2, 1, 2>(x));
  expect<Batch<Shape<2, 3, 2>>>(take<2>(x, ids, ids));
  expect<Images>(pad_as(slice<3, 1>(x), x));
  expect<Ids>(div(ids, 2, DivOptions{.rounding_mode = RoundingMode::floor}));
  expect<Ids>(div(ids, ids, {RoundingMode::trunc}));
  expect<Images>(interpolate_as(x, x, {.mode = Interpolation::nearest_exact}));
  expect<Images>(interpolate_as(x, x, {.mode = Interpolation::bicubic}));
}

void parts(const Matrix& x, const Ids& ids) {
  using Half = Tensor<Shape<3, 2>>;
  expect<Tensor<Shape<4>>>(select<0, -1>(x));
  expect<Half>(slice<1, 0, 4, 2>(x));
  expect<std::tuple<Half, Half>>(chunk<1, 2>(x));
  expect<std::tuple<Half, Half>>(split<1, 2, 2>(x));
  expect<Tensor<Shape<3, 6>>>(cat<1>(x, ids));
  expect<Tensor<Shape<3, 3, 4>>>(stack<0>(x, x, x));
  expect<Half>(gather<1>(x, ids));
  expect<Tensor<Shape<6, 4>>>(index_select<0>(x, flatten(ids)));
  expect<Matrix>(scatter_add<1>(x, ids, x));
  expect<Matrix>(tril(x) + triu(x, 1));
}

void dynamic_axes(const Batch<Shape<dynamic, 4>>& x, const Matrix& table) {
  using Sequences = Batch<Shape<dynamic, 4>>;
  expect<Sequences>(slice<1, 1>(x) + slice<1, 0, to_end, 2>(x) + narrow_as<0, 1>(table, x));
  expect<Batch<Shape<1, 4>>>(slice<1, -1>(x));
  expect<Sequences>(reshape_as(flatten(x), x) + unflatten_as<1, 1, 2>(flatten<1>(x), x));
}

void products(const Images& x, const Matrix& weight, const Tensor<Shape<3>>& bias, const Ids& ids) {
  expect<Batch<Shape<2, 3, 3>>>(matmul(x, transpose(weight)));
  expect<Batch<Shape<2, 3, 3>>>(linear(x, weight) + linear(x, weight, bias));
  expect<Tensor<Shape<3, 2, 4>>>(embedding(ids, weight));
  expect<Batch<Shape<3, 6>>>(conv1d<Stride<2>>(flatten<2>(x), unflatten<1, 2, 2>(weight), bias));
  expect<Batch<Shape<2, 3, 4>>>(conv2d<Padding<1>, Groups<2>>(x, Tensor<Shape<2, 1, 3, 3>>{}));
}

void attention(const Images& x, const Tensor<Shape<3, 3>>& mask) {
  const AttentionOptions options{.is_causal = true, .scale = 1, .dropout_p = 0};
  expect<Images>(scaled_dot_product_attention(x, x, x, options));
  expect<Images>(scaled_dot_product_attention(x, x, x, mask));
  expect<Images>(rotary_embedding(x, RotaryOptions{.base = 1e5, .interleaved = true}));
}

struct Similarities {
  static auto forward(auto x) {
    const auto pairs = matmul(x, transpose(x));
    static_assert(pairs.shape[0] == dynamic && pairs.shape[1] == dynamic);
    static_assert(decltype(sum(pairs))::shape.size() == 0);
    return std::tuple{argmax<1>(pairs), argmin<0>(transpose<0, 1>(pairs))};
  }
};

void traced() { const Model<Similarities, Shape<3>> model; }

}  // namespace api::axis_function_names
