// Tests what the elementwise functions do that has no counterpart in PyTorch's results: their
// errors, their random numbers, their broadcasting of tensors, and their fusion.
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <sstream>

#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/ops/ops.hpp"
#include "lamina/trace/functions/activations.hpp"
#include "lamina/trace/functions/assignments.hpp"
#include "lamina/trace/functions/comparisons.hpp"
#include "lamina/trace/functions/losses.hpp"
#include "lamina/trace/functions/making.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"
#include "support/elements.hpp"

namespace pointwise_rules_test {

using namespace lamina;
using support::Elements;
using support::elements;
using support::Tested;

using Rows = Batch<Shape<2>, Tested>;
using Pair = Tensor<Shape<2>, Tested>;
using Bytes = Batch<Shape<2>, Tested, std::uint8_t>;
using Mask = Batch<Shape<2>, Tested, bool>;
using Classes = Batch<Shape<>, Tested, std::int64_t>;

TEST_CASE("A static extent of 1 stretches to a tensor's dynamic extent, but not the reverse") {
  Rows x{{1, 2}, {3, 4}};
  Tensor<Shape<1, 2>, Tested> row{{10, 20}};
  CHECK(elements(row + x) == Elements{11, 22, 13, 24});
  CHECK(elements(x -= row) == Elements{-9, -18, -7, -16});
  CHECK(elements(row += x.slice(0, 1)) == Elements{1, 2});

  const Batch<Shape<1>, Tested> one_row{{1}};
  CHECK_THROWS_WITH(x * one_row, Contains("a dynamic extent never stretches"));
  CHECK_THROWS_WITH(x *= one_row, Contains("operator*= cannot broadcast"));
  CHECK(elements(x) == Elements{-9, -18, -7, -16});
}

TEST_CASE("A compound assignment may broadcast a part of its own tensor") {
  Rows x{{1, 2}, {3, 4}};
  CHECK(elements(x -= x[0]) == Elements{0, 0, 2, 2});
}

TEST_CASE("Two tensors are equal as a whole, and equal to a number element by element") {
  const Rows x{{1, 0}, {0, 4}};
  static_assert(std::same_as<decltype(x == x), bool> && std::same_as<decltype(x != x), bool>);
  static_assert(std::same_as<decltype(x == 0), Mask> && std::same_as<decltype(0 != x), Mask>);
  CHECK(x != x + 1);
  CHECK(elements(x == 0) == Elements{0, 1, 1, 0});
}

TEST_CASE("A tensor of booleans follows the rules of traced booleans") {
  const Rows x{{-3, 0}, {2, 5}};
  const Mask positive = x > 0;
  CHECK(elements(cast<float>(positive) - (x < 0)) == Elements{-1, 0, 1, 1});
  CHECK(elements(positive + (x > 3)) == Elements{0, 0, 1, 1});
  CHECK(elements(positive * (x > 3)) == Elements{0, 0, 0, 1});
  CHECK(elements(x * positive) == Elements{0, 0, 2, 5});
  CHECK(sum(positive) == 2);
  CHECK(amax(positive));
  CHECK(argmax(positive) == 2);
  CHECK(transpose(positive) == Mask{{false, true}, {false, true}});
  CHECK(cast<bool>(x / 8) == (x != 0));
  CHECK(cast<bool>(Classes{256}).item());
  CHECK(Bytes(positive) == Bytes{{0, 0}, {1, 1}});
  CHECK((std::ostringstream{} << positive).str() == "[[False, False],\n [ True,  True]]");

  Mask filled = ones_like(positive);
  CHECK_THROWS_WITH(fill(filled, 2), Contains("fill got 2"));
  CHECK((filled *= positive) == positive);
}

TEST_CASE("A number must fit an integer result, but any number can be compared") {
  const Bytes bytes{{0, 255}};
  CHECK(elements(bytes > -1) == Elements{1, 1});
  CHECK(elements(bytes == 511) == Elements{0, 0});
  CHECK_THROWS_WITH(where(bytes, bytes, 256), "where got 256, which the element type cannot hold");
  CHECK_THROWS_WITH(full_like(bytes, -1), Contains("full_like got -1"));
  CHECK_THROWS_WITH(pow(Classes{2}, -1), "pow cannot raise integers to the negative power -1");

  constexpr std::int64_t odd = (std::int64_t{1} << 60) + 1;
  CHECK(elements(Classes{odd - 1, odd} == odd) == Elements{0, 1});
  constexpr auto largest = (std::numeric_limits<std::uint64_t>::max)();
  CHECK(elements(Classes{odd} < largest) == Elements{1});
}

TEST_CASE("The loss functions and one_hot refuse bad labels, sizes and options") {
  const Rows x{{1, 2}, {3, 4}};
  CHECK_THROWS_WITH(cross_entropy(x, Classes{0, 2}), Contains("cross_entropy"));
  CHECK_THROWS_WITH(cross_entropy(x, Classes{0, -100}, {.ignore_index = 5}), Contains("-100"));
  CHECK(elements(cross_entropy(x, Classes{5, 5}, {.ignore_index = 5})) == Elements{0, 0});
  CHECK_THROWS_WITH(cross_entropy(x, Classes{0}),
                    "cross_entropy needs a target of shape [2], but got [1]");
  CHECK_THROWS_WITH(cross_entropy(x, x, {.label_smoothing = 1.5}), Contains("from 0 to 1"));
  CHECK_THROWS_WITH(cross_entropy(x, x, {.ignore_index = 0}), Contains("only with labels"));
  CHECK_THROWS_WITH(mse_loss(x, Rows{{1, 2}}),
                    "mse_loss needs a target of shape [2, 2], but got [1, 2]");
  CHECK_THROWS_WITH(one_hot<3>(Classes{1, 3}), Contains("one_hot"));
  CHECK_THROWS_WITH(one_hot<3>(Classes{-1}), Contains("one_hot"));
  CHECK_THROWS_WITH(softplus(x, {.beta = 0}), "softplus needs a beta other than 0");
}

TEST_CASE("Functions keep their relative accuracy where their results are tiny") {
  const auto relative_error = [](const Pair& y, double exact) {
    return std::abs(elements(y)[0] / exact - 1);
  };
  CHECK(relative_error(expm1(Pair{0x1p-40F, 0}), 0x1p-40) < 1e-6);
  CHECK(relative_error(log1p(Pair{0x1p-40F, 0}), 0x1p-40) < 1e-6);
  CHECK(relative_error(softplus(Pair{-50, 0}), std::exp(-50.0)) < 1e-6);
  const Pair loss = binary_cross_entropy_with_logits(Pair{-50, 0}, Pair{0, 0});
  CHECK(relative_error(loss, std::exp(-50.0)) < 1e-6);
}

TEST_CASE("Random tensors have the right distribution, and depend only on their seed") {
  const Rows x(10000);
  // Each bound is about five standard deviations.
  const Rows uniform = rand_like(x, Seed{1});
  CHECK(amin(uniform) >= 0);
  CHECK(amax(uniform) < 1);
  CHECK(std::abs(mean(uniform) - 0.5F) < 0.01F);
  const Rows normal = randn_like(x, Seed{1});
  CHECK(std::abs(mean(normal)) < 0.035F);
  CHECK(std::abs(mean(square(normal)) - 1) < 0.05F);
  CHECK(randn_like(x, Seed{1}) == normal);
  CHECK(randn_like(x, Seed{2}) != normal);
}

// This says what the next model of `Chosen` computes.
enum class Choice : std::uint8_t { noise, chain, fused, bad_number, bad_label };
inline Choice choice;

struct Chosen {
  static auto forward(auto x) {
    if (choice == Choice::noise) x = randn_like(x) - randn_like(x) + rand_like(x);
    if (choice == Choice::chain) x = hardswish(clamp(softplus(gelu(silu(x))), 0, 1));
    if (choice == Choice::fused) x = relu(layer<"fc", Linear<2>>(x));
    if (choice == Choice::bad_number) x += maximum(cast<std::uint8_t>(x), 300);
    if (choice == Choice::bad_label) x += one_hot<2>(cast<std::int64_t>(cross_entropy(x, x)));
    return x;
  }
};

auto model_of(Choice chosen) {
  choice = chosen;
  return Model<Chosen, Shape<2>, Tested>{Seed{1}};
}

TEST_CASE("Traced random functions are independent, and change with each training pass") {
  auto model = model_of(Choice::noise);
  const Rows x(10000);
  const Rows y = model.predict(x);
  CHECK(std::abs(mean(y) - 0.5F) < 0.05F);
  CHECK(std::abs(mean(square(y - 0.5)) - (2 + 1.0F / 12)) < 0.1F);
  CHECK(model.predict(x) == y);
  const Rows first = model.forward(x).output();
  CHECK(model.forward(x).output() != first);
}

TEST_CASE("A chain of activations is one kernel, and relu joins the layer before it") {
  for (const Choice chosen : {Choice::chain, Choice::fused}) {
    const auto model = model_of(chosen);
    CHECK(detail::Access::core(model).plans().inference.forward.size() == 1);
  }
}

TEST_CASE("Traced code throws for a number or a label that is out of range") {
  CHECK_THROWS_WITH(model_of(Choice::bad_number), Contains("maximum got 300"));
  const auto model = model_of(Choice::bad_label);
  CHECK(elements(model.predict(Rows{{1, 1}})) == Elements{1, 2});
  CHECK_THROWS_WITH(model.predict(Rows{{5, 5}}), Contains("one_hot"));
}

}  // namespace pointwise_rules_test
