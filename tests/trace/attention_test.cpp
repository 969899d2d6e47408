// Tests `scaled_dot_product_attention` and `rotary_embedding`.
#include <cmath>
#include <cstdint>
#include <string>
#include <tuple>

#include "support/models.hpp"
#include "trace/function_parity.hpp"

namespace traced_attention_test {

using namespace lamina;
using namespace support;

struct Functions {
  static void list(auto& check, auto q, auto k, auto m) {
    const auto attend = [](const auto&... x) { return scaled_dot_product_attention(x...); };
    const auto v = k * k;
    check("self", attend(q, q, q, AttentionOptions{.is_causal = true}));
    check("grouped", attend(q, k, slice<3, 1, 4>(k), AttentionOptions{.scale = 0.75}));
    check("added", attend(q, k, v, m));
    check("flags", attend(q, k, v, m > 0.25, AttentionOptions{.is_causal = true}));
    check("padding", attend(q, k, v, slice<2, 0, 1>(slice<1, 0, 1>(m)) > 0));
    check("shared_mask", attend(q, k, v, sum<0>(m)));
    check("shared_keys", attend(q, sum<0>(k), k));
    check("one_head", attend(select<1, 0>(q), select<1, 0>(k), select<1, 1>(k), select<1, 0>(m)));
    check("rotary", rotary_embedding(q));
    check("interleaved", rotary_embedding(k, {.base = 50, .interleaved = true}));
  }
};

TEST_CASE("The attention functions match PyTorch") {
  parity::functions<Functions, Shape<4, 3, 4>, Shape<2, 5, 4>, Shape<4, 3, 5>>(
      "transformers/functions");
}

// These are read while a model is constructed, so that every case compiles one type of model.
inline AttentionOptions options{};
inline bool differentiates = false;

struct Block {
  static auto forward(auto x, auto memory, auto bias) {
    const auto split = [](auto y) { return transpose<1, 2>(unflatten<2, 2, 4>(y)); };
    const auto q = rotary_embedding(split(layer<"norm", RMSNorm<>>(x)));
    const auto k = rotary_embedding(split(layer<"cross", MultiheadAttention<2>>(memory, x)));
    const auto mixed =
        scaled_dot_product_attention(q, k, split(memory), unsqueeze<1, 2>(bias), options);
    const auto y = flatten<2, 3>(transpose<1, 2>(mixed));
    // Initial values and dropout masks follow the order in which the output uses the layers, so the
    // derivative uses y first.
    return differentiates ? 0 * y + grad(y, x) : y;
  }
};

using Sequence = Shape<dynamic, 8>;
using Sources =
    Inputs<Named<"x", Sequence>, Named<"memory", Sequence>, Named<"bias", Shape<dynamic>>>;
using Attending = TestModel<Block, Sources, double>;

Attending model_with(const AttentionOptions& chosen, bool derivative = false) {
  options = chosen;
  differentiates = derivative;
  return Attending{};
}

auto inputs_of(Index samples, Index queries, Index keys) {
  std::tuple x{Batch<Sequence, Cpu, double>(samples, queries),
               Batch<Sequence, Cpu, double>(samples, keys),
               Batch<Shape<dynamic>, Cpu, double>(samples, keys)};
  fill_normal(std::get<0>(x), Seed{1});
  fill_normal(std::get<1>(x), Seed{2});
  fill_normal(std::get<2>(x), Seed{3});
  return x;
}

TEST_CASE("grad through attention agrees with its backward pass, at any lengths and with dropout") {
  Attending model = model_with({.is_causal = true, .dropout_p = 0.25});
  Attending derived = model_with({.is_causal = true, .dropout_p = 0.25}, true);
  for (const Index keys : {1, 3, 9}) {
    const auto x = inputs_of(2, 5, keys);
    auto pass = model.forward(x, {.input_gradient = true});
    model.backward(pass, ones_like(std::get<0>(x)));
    CHECK(distance(derived.forward(x).output(), pass.input_gradient()) < 1e-12);
  }
}

TEST_CASE("Attention drops weights only in training, and set_dropout changes the rate") {
  const auto x = inputs_of(2, 5, 7);
  const auto exact = model_with({}).predict(x);
  Attending model = model_with({.dropout_p = 0.5});
  CHECK(distance(model.predict(x), exact) == 0);
  CHECK(distance(model.forward(x).output(), exact) > 0.01);
  model.set_dropout("*", 0);
  CHECK(distance(model.forward(x).output(), exact) < 1e-12);
}

TEST_CASE("A rotation is one kernel on the batch, and attention copies none of its operands") {
  const Attending model = model_with({});
  int kernels = 0;
  for (const detail::Operation& operation : detail::Access::plans(model).inference.forward) {
    if (operation.layer != nullptr) continue;
    kernels += int{product(detail::trace::kernel_of(operation.bindings).loop).has_batch()};
  }
  CHECK(kernels == 2);
  CHECK(profile_of(model, inputs_of(2, 5, 7)).back() ==
        "scaled_dot_product_attention|scaled_dot_product_attention|2240|2240");
}

TEST_CASE("Attention refuses bad options and extents that do not agree") {
  CHECK_THROWS_WITH(model_with({.dropout_p = 1.5}), Contains("needs a dropout_p from 0 to 1"));
  CHECK_THROWS_WITH(model_with({.scale = std::nan("")}), Contains("needs a finite scale"));
  auto x = inputs_of(2, 5, 7);
  std::get<2>(x) = std::get<2>(inputs_of(2, 5, 6));
  CHECK_THROWS_WITH(model_with({}).predict(x), Contains("scaled_dot_product_attention"));

  const Batch<Shape<4, 3, 4>, Tested> two(2);
  const Batch<Shape<4, 3, 4>, Tested> three(3);
  CHECK_THROWS_WITH(scaled_dot_product_attention(two, three, three), Contains("of the shapes"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(two, two, two, {.dropout_p = 0.5}),
                    Contains("only in traced code"));
  CHECK_THROWS_WITH(rotary_embedding(two, {.base = 0}), Contains("needs a positive base"));
}

TEST_CASE("A loss may use attention") {
  using Rows = Shape<3, 4>;
  const auto x = random_batch<Rows>(2);
  const auto target = random_batch<Rows>(2, 2);
  const auto attended = [](const auto& y, const auto& wanted) {
    const auto keys = transpose<1, 2>(y);
    return square(scaled_dot_product_attention(transpose<1, 2>(wanted), keys, keys));
  };
  TestModel<RMSNorm<>, Rows> model;
  const double expected = mean(attended(model.predict(x).to<Cpu>(), target));
  Trainer trainer{model, FunctionLoss{attended}, SGD{.lr = 0.125}};
  CHECK(std::abs(loss_of(trainer.step(x, target)) - expected) < 1e-6);
  CHECK(loss_of(trainer.step(x, target)) < expected - 1e-4);
}

}  // namespace traced_attention_test
