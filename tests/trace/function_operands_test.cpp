// Tests the reductions, shapes, parts and products on parameters and on the output of a layer, what
// they throw, and which of them mix the samples of a batch.
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "lamina/layers/conv/convolution.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/named.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/ops/ops.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"

namespace function_operands_test {

using namespace lamina;
using support::Tested;

template <class S, class T = float>
using Static = Tensor<S, Tested, T>;
template <class S, class T = float>
using Rows = Batch<S, Tested, T>;

// Uses a convolution's channels-last output y, and its weight w, whose axes are reversed in memory.
auto combine(const auto& y, const auto& w) {
  const auto merged = conv2d<Padding<1>, Stride<2>, Dilation<Extent{1, 2}>>(w, w);
  const auto grouped = conv2d<SamePadding, Groups<2>>(w, slice<1, 0, 1>(slice<2, 1, 3>(w)));
  const auto [first, second] = chunk<0, 2>(w);
  const auto table = cat<0>(flatten<1>(flip<3>(second)), normalize<1>(flatten<1>(first)));
  const auto padded = pad<1, 1, 1, 0>(y, {.mode = PadMode::reflect});
  return cat<1>(flatten<1>(conv2d(padded, grouped, var<1, 2, 3>(w))),
                flatten<1>(embedding(argmax<1>(flatten<2>(y)), tanh(table))),
                flatten<1>(matmul(y, tril(mean<0, 1>(w)))),
                linear(logsumexp<2, 3>(y), transpose(flatten<1>(merged))));
}

struct OnParameters {
  static auto forward(auto x) {
    const auto y = layer<"conv", Conv2d<4, 3, NoBias>>(x);
    return std::tuple{combine(y, parameter<"conv.weight", Shape<4, 2, 3, 3>>(Normal{})), y};
  }
};

TEST_CASE("Functions of parameters and of a layer's output match those of tensors") {
  Model<OnParameters, Shape<2, 4, 5>, Tested, double> model{Seed{1}};
  Rows<Shape<2, 4, 5>, double> x(3);
  fill_normal(x, Seed{2});
  const auto weight = get_parameter<Shape<4, 2, 3, 3>>(model, "conv.weight").to<Tested>();
  const auto [traced, y] = model.predict(x);
  CHECK(amax(abs(y - conv2d(x, weight))) < 1e-14);
  CHECK(amax(abs(traced - combine(y, weight))) < 1e-14);
  CHECK(check_gradients(model, x) < 1e-6);
}

// The next model computes the function with this name.
std::string chosen;

struct Choice {
  static auto forward(auto x) {
    auto y = sum<1, 2>(x);
    const auto offer = [&](std::string_view name, const auto& function) {
      if (name == chosen) y = function();
    };
    const auto z = select<1, 0>(x);
    const auto ids = argmax<2>(x);
    const auto by_time = transpose<0, 1>(x);
    const auto table = parameter<"table", Shape<4, 4>>(Normal{});
    const auto row = select<0, 0>(table);
    const auto total = [](const auto& value) { return sum<1, 2>(value); };

    offer("none", [&] { return y; });
    offer("rows", [&] { return total(unflatten<0, dynamic, 3>(exp(flatten<0, 1>(x)))); });
    offer("by time", [&] { return sum<0, 2>(flip<0>(cumsum<0>(cat<0>(by_time, by_time)))); });
    offer("lookup", [&] { return sum<0, 2>(embedding(transpose(ids), table)); });
    offer("products", [&] { return sum<0, 2>(matmul(by_time, table)); });
    offer("columns", [&] { return matmul(row, matmul(table, transpose(z))); });
    offer("indices", [&] { return sum<1>(scatter_add<1>(z, ids, gather<1>(z, ids))); });
    offer("statistics", [&] { return var<1, 2>(tril(x)) + logsumexp<1>(normalize<1>(z)); });
    offer("resampling", [&] { return total(interpolate<12>(pad<1, 1>(x))); });
    offer("of the table", [&] { return y + var(table); });

    offer("sum", [&] { return y + sum(z); });
    offer("argmax", [&] { return y + sum(argmax<0>(z)); });
    offer("cumsum", [&] { return cumsum<0>(y); });
    offer("flip", [&] { return flip<0>(y); });
    offer("tril", [&] { return sum<1>(tril(z)); });
    offer("cat", [&] { return sum<1>(unflatten<0, dynamic, 2>(cat<0>(y, y))); });
    offer("flatten", [&] { return sum<1>(unflatten<0, dynamic, 4>(flatten(transpose(z)))); });
    offer("unflatten", [&] { return sum<0>(unflatten<0, 4, dynamic>(flatten(z))); });
    offer("matmul", [&] { return sum<1>(matmul(z, transpose(z))); });
    offer("linear", [&] { return y + sum(linear(transpose(z), transpose(z))); });
    offer("gather", [&] { return gather<0>(y, select<1, 0>(ids)); });
    offer("index_select", [&] { return index_select<0>(y, select<1, 0>(ids)); });
    offer("embedding", [&] { return total(embedding(ids, z)); });
    offer("scatter_add", [&] { return y + amax(scatter_add<0>(row, select<1, 0>(ids), y)); });

    offer("pairs", [&] { return sum<1>(unflatten<0, dynamic, 2>(y)); });
    offer("doubled", [&] { return sum<1>(cat<1>(z, cat<0>(z, z))); });
    offer("outside", [&] { return sum<1>(gather<1>(z, ids + 1)); });
    return y;
  }
};

auto model_of(std::string_view name) {
  chosen = name;
  return Model<Choice, Shape<3, 4>, Tested>{Seed{1}};
}

TEST_CASE("A plan knows whether its functions mix the samples of a batch") {
  Rows<Shape<3, 4>> x(8);
  fill_normal(x, Seed{2});
  const auto depends_on_split = [&](const auto& model) {
    const auto halves = cat<0>(model.predict(x.slice(0, 4)), model.predict(x.slice(4, 8)));
    return amax(abs(halves - model.predict(x))) > 1e-3;
  };
  for (const char* name : {"none", "rows", "by time", "lookup", "products", "columns", "indices",
                           "statistics", "resampling", "of the table"}) {
    INFO(name);
    const auto model = model_of(name);
    CHECK(detail::Access::plans(model).inference.mixes_samples.empty());
    CHECK(detail::Access::plans(model).training.mixes_samples.empty());
    CHECK_FALSE(depends_on_split(model));
  }
  for (const char* name :
       {"sum", "argmax", "cumsum", "flip", "tril", "flatten", "unflatten", "matmul", "linear",
        "gather", "index_select", "embedding", "scatter_add"}) {
    INFO(name);
    const auto model = model_of(name);
    CHECK(detail::Access::plans(model).inference.mixes_samples == name);
    CHECK(detail::Access::plans(model).training.mixes_samples == name);
    CHECK(depends_on_split(model));
  }
  CHECK(detail::Access::plans(model_of("cat")).training.mixes_samples == "cat");
}

TEST_CASE("Traced functions throw for extents and indices that do not fit") {
  CHECK_THROWS_WITH(model_of("pairs"),
                    Contains("unflatten cannot divide axis 0 of the shape [batch] by 2 for every"));
  CHECK_THROWS_WITH(model_of("doubled"), Contains("cat needs shapes that differ only along axis "
                                                  "1, not [batch, 4] and [2 batch, 4]"));
  Batch<Shape<3, 4>> x(3);
  x(2, 1, 3) = 1;
  CHECK_THROWS_WITH(model_of("outside").predict(x),
                    Contains("gather") && Contains("sample 2") && Contains("0 to 3"));
}

TEST_CASE("Functions of tensors throw for indices that are out of range") {
  const Static<Shape<2, 2>> x{{1, 2}, {3, 4}};
  for (const int bad : {-1, 2}) {
    const Static<Shape<1, 2>, std::int32_t> index{{0, bad}};
    const auto names = [&](const char* function) {
      return Contains(detail::text(function, " got the index ", bad, ", but takes 0 to 1"));
    };
    CHECK_THROWS_WITH(gather<1>(x, index), names("gather"));
    CHECK_THROWS_WITH(scatter_add<0>(x, index, x), names("scatter_add"));
    CHECK_THROWS_WITH(index_select<1>(x, flatten(index)), names("index_select"));
    CHECK_THROWS_WITH(embedding(index, x), names("embedding"));
  }
}

TEST_CASE("Functions of tensors throw for dynamic extents that do not fit") {
  const Rows<Shape<2, 2>> one(1);
  const Rows<Shape<2, 2>> three(3);
  CHECK_THROWS_WITH(cat<1>(one, three), Contains("[1, 2, 2] and [3, 2, 2]"));
  CHECK_THROWS_WITH(stack<1>(one, three), Contains("stack needs"));
  CHECK_THROWS_WITH(expand_as(one, three), Contains("a dynamic extent never stretches"));
  CHECK_THROWS_WITH(matmul(unsqueeze<1>(one), unsqueeze<1>(three)),
                    Contains("a dynamic extent never stretches"));
  CHECK_THROWS_WITH((unflatten<0, dynamic, 2>(three)), Contains("cannot divide axis 0"));
  CHECK_THROWS_WITH(gather<1>(one, Rows<Shape<2, 2>, std::int64_t>(3)),
                    Contains("[3, 2, 2], which is larger than [1, 2, 2] along axis 0"));
  CHECK(squeeze(one).extents() == one.extents());
}

TEST_CASE("pad, interpolate and normalize throw for options that do not fit") {
  const Static<Shape<1, 1, 3>> x;
  CHECK_THROWS_WITH((pad<3, 0>(x, {.mode = PadMode::reflect})), Contains("extent of at least 4"));
  CHECK_THROWS_WITH((pad<0, 4>(x, {.mode = PadMode::circular})), Contains("extent of at least 4"));
  CHECK_THROWS_WITH((pad<3, 0>(x, {.mode = PadMode::replicate, .value = 1})),
                    Contains("only with PadMode::constant"));
  for (const double value : {0.5, -1.0, 256.0}) {
    CHECK_THROWS_WITH((pad<3, 0>(cast<std::uint8_t>(x), {.value = value})),
                      Contains("cannot hold"));
  }
  CHECK_THROWS_WITH(interpolate<4>(x, {.mode = Interpolation::bilinear}),
                    Contains("or Interpolation::linear for the shape [1, 1, 3]"));
  CHECK_THROWS_WITH(interpolate<4>(x, {.align_corners = true}), Contains("align_corners"));
  CHECK_THROWS_WITH(normalize<2>(x, {.p = 0}), Contains("normalize needs a positive p"));
}

}  // namespace function_operands_test
