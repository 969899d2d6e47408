// Tests the functions that models from other frameworks need. Each name is a case of
// tests/interop/cases/conversions.py.
#include <cstdint>
#include <limits>

#include "lamina/layers/conv/pooling_1d.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/trace/grad.hpp"
#include "support/parity.hpp"
#include "trace/operand_layouts.hpp"

namespace traced_conversions_test {

using namespace lamina;
using parity::values_of;
using support::Tested;

template <Index... Extents>
using Integers = Tensor<Shape<Extents...>, Tested, std::int64_t>;

struct Functions {
  static void list(auto& check, auto given, auto ids) {
    using enum Interpolation;
    constexpr DivOptions down{RoundingMode::floor};
    constexpr std::int64_t large = std::int64_t{1} << 60;
    const auto x = parity::arranged(given);
    const auto pair = select<1, 0>(select<1, 0>(ids));
    const auto table = sum<0, 1>(x);
    const auto mixed = ids * 5 - 7;
    check("reshape", exp(reshape<dynamic, 6, 4>(x)));
    check("reshape_rows", reshape<dynamic, 8>(x));
    check("reshape_scalar", reshape<>(reshape<1, 1>(sum<0, 1>(table))));
    check("expand", exp(expand<dynamic, 3, 3, 2>(slice<3, 0, 1>(slice<1, 0, 1>(x)))));
    check("numel", x / numel<1, -1>(x));
    check("unfold", exp(unfold<3, 2>(x)));
    check("unfold_apart", exp(unfold<2, 2, 2>(x)));
    check("unfold_dilated", exp(unfold<-1, 2, 1, 2>(x)));
    check("unfold_integers", unfold<2, 2>(ids));
    check("take", exp(take<2>(x, Integers<2, 2>{{-3, 2}, {-1, 0}})));
    check("take_two", exp(take<1>(x, Integers<2, 1>{{1}, {-2}}, Integers<1, 3>{{2, -1, 0}})));
    check("take_table", exp(take<0>(table, select<1, 0>(ids) - 3)));
    check("take_batch_last", permute<2, 0, 1>(take<1>(table, transpose(pair))));
    check("take_samples", exp(take<0>(x, unsqueeze<1>(positions<0>(x)), pair - 2)));
    check("div", div(mixed, 2));
    check("div_floor", div(mixed, flip<3>(mixed), down));
    check("div_large", div(cast<std::int64_t>(ids) + large, -3, down) + large / 3);
    check("pad_as", exp(pad_as(slice<3, 3>(slice<2, 1>(x)), x)));
    check("nearest_exact", exp(interpolate<5, 3>(x, {.mode = nearest_exact})));
    check("bicubic", exp(interpolate<5, 3>(x / 4, {.mode = bicubic})));
    check("bicubic_corners", interpolate<2, 7>(x / 4, {bicubic, true}));
    check("bicubic_scaled", interpolate<ScaleFactor<5, 4>>(x / 4, {.mode = bicubic}));
  }
};

// The last output is the pool's derivative, for which `grad` writes the pool out.
struct AnyLength {
  static auto forward(auto x, auto index) {
    const auto signal = unsqueeze<1>(x);
    const auto pooled = layer<"pool", AvgPool1d<3, Stride<2>, Padding<1>, ExcludePadding>>(signal);
    const auto last = take<0>(x, positions<0>(x), index);
    return std::tuple{unfold<1, 2, 2, 2>(x), last + numel<1>(x), pad_as(pooled, signal),
                      grad(pooled, signal)};
  }
};

TEST_CASE("take, unfold, div, reshape, expand and the further interpolations match PyTorch") {
  using Ids = Of<std::int32_t, Shape<2, 3, 2>>;
  parity::functions_in_each_layout<Functions, Ids>("conversions/functions");
}

TEST_CASE("take, unfold, numel, pad_as and ExcludePadding follow a dynamic length") {
  using Position = Of<std::int64_t, Shape<>>;
  const Model<AnyLength, Inputs<Named<"x", Shape<dynamic>>, Named<"i", Position>>, Tested> model;
  const Tensor<Shape<1, 5>, Tested> x{{1, 3, 5, 7, 9}};
  const auto [windows, last, pooled, slopes] = model.predict(std::tuple{x, Integers<1>{-2}});
  CHECK(values_of(windows).elements == parity::Elements{1, 5, 5, 9});
  CHECK(values_of(last).elements == parity::Elements{12});
  CHECK(values_of(pooled).elements == parity::Elements{0, 2, 5, 8, 0});
  CHECK(values_of(slopes).elements[0] == 0.5);
  CHECK(values_of(slopes).elements[4] == 0.5);
  CHECK_THROWS_AS(model.predict(std::tuple{x, Integers<1>{-6}}), Error);
  CHECK_THROWS_AS(model.predict(std::tuple{slice<1, 0, 2>(x), Integers<1>{0}}), Error);
}

TEST_CASE("div never traps") {
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::lowest();
  const Integers<2> a{lowest, -7};
  const Integers<2> expected{lowest, 0};
  CHECK(div(a, Integers<2>{-1, 0}) == expected);
  CHECK(div(a, Integers<2>{-1, 0}, {RoundingMode::floor}) == expected);
  CHECK_THROWS_AS(div(a, 0), Error);
}

}  // namespace traced_conversions_test
