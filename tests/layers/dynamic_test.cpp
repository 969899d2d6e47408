// Layers whose inputs have dynamic extents give the results that they give for static ones, and
// those of PyTorch. The names are cases of tests/interop/cases/dynamic_layers.py.
#include "support/dynamic.hpp"

#include <concepts>
#include <cstdint>
#include <limits>
#include <tuple>

namespace dynamic_test {

using namespace lamina;
using namespace support;

using Image = Shape<2, dynamic, dynamic>;
using ImageNet = Graph<
    Node<"scaled", Standardize<>>, Node<"norm", Sequential<BatchNorm2d<>, ReLU, Dropout<0.25>>>,
    Node<"deeper", Concat<>, "norm", "input">, Node<"taller", Concat<Dim<2>>, "deeper", "deeper">,
    Node<"wider", Concat<Dim<3>>, "taller", "taller">,
    Node<"moved", Sequential<Permute<2, 3, 1>, Softmax<Dim<2>>, Permute<2, 1, 3>, Permute<3, 2, 1>,
                             Flatten, Reshape<-1, 32>, Linear<2>>>>;

TEST_CASE("Layers on images of dynamic size equal those on static ones, and PyTorch", "[pytorch]") {
  TestModel<ImageNet, Image> model{Seed{3}};
  STATIC_REQUIRE(std::same_as<decltype(model)::Output, Shape<dynamic, 2>>);
  check_equals_static<Shape<2, 5, 4>>(model, random_batch<Shape<2, 5, 4>>(3));
  check_equals_static<Shape<2, 1, 2>>(model, random_batch<Shape<2, 1, 2>>(3));

  model.set_dropout("*", 0);
  const auto read = [](parity::Recording& pytorch) { return pytorch.get<Batch<Image>>("x"); };
  check_pytorch_case(model, "dynamic_layers/tall_image", read);
  check_pytorch_case(model, "dynamic_layers/wide_image", read);

  CHECK_THROWS_WITH(model.predict(Batch<Image>(1, 3, 3)),
                    Contains("Reshape (layer \"moved.5\") needs extents that agree, but got 144 "
                             "and 128. The dynamic extents of the inputs are [3, 3]"));
}

template <Index Steps>
using Padded = Inputs<Named<"x", Shape<Steps, 4>>, Named<"lengths", Of<std::int64_t, Shape<>>>>;
using Tied = Graph<Node<"encode", Linear<3>>, Node<"decode", Transposed<"encode">>,
                   Node<"again", Shared<"encode">>>;
using Swap = Permute<2, 1>;
using SequenceNet = Sequential<PositionEmbedding<MaxLength<9>>, Tied, Swap, BatchNorm1d<>, Swap,
                               LSTM<2, Bidirectional, NumLayers<2>, DropoutRate<0.25>>,
                               Repeat<2, Residual<LogSoftmax<>>>, GRU<2, LastStep>>;

TEST_CASE("Layers on sequences of dynamic length equal those on static ones, and PyTorch",
          "[pytorch]") {
  TestModel<SequenceNet, Padded<dynamic>> model{Seed{3}};
  const std::tuple longest{random_batch<Shape<9, 4>>(3), Labels{4, 9, 1}};
  check_equals_static<Padded<9>>(model, longest);
  check_equals_static<Padded<2>>(model, std::tuple{random_batch<Shape<2, 4>>(2), Labels{1, 2}});

  auto zeros = longest;
  auto spoilt = longest;
  fill(std::get<0>(zeros)[0].slice(4, 9), 0);
  fill(std::get<0>(spoilt)[0].slice(4, 9), std::numeric_limits<float>::quiet_NaN());
  CHECK(results_of(model, spoilt) == results_of(model, zeros));

  using Steps = Batch<Shape<dynamic, 4>>;
  model.set_dropout("*", 0);
  const auto read = [](parity::Recording& pytorch) {
    return std::tuple{pytorch.get<Steps>("x"), pytorch.get<Labels>("x1")};
  };
  check_pytorch_case(model, "dynamic_layers/long_sequence", read);
  check_pytorch_case(model, "dynamic_layers/short_sequence", read);

  CHECK_THROWS_WITH(
      model.predict(std::tuple{Steps(1, 10), Labels{1}}),
      Contains("PositionEmbedding (layer \"0\") needs a MaxLength of at least 10, but got 9"));
  CHECK_THROWS_WITH(model.predict(std::tuple{Steps(1, 3), Labels{4}}),
                    Contains("has length 4, but the layer takes 1 to 3"));
}

TEST_CASE("Concat checks the dynamic extents that it does not join") {
  using Any = Shape<dynamic, dynamic>;
  using In = Inputs<Named<"a", Any>, Named<"b", Any>>;
  const TestModel<Sequential<Concat<Dim<2>>>, In> model;
  const Batch<Any> a{{{1}, {2}}};
  CHECK(model.predict(std::tuple{a, Batch<Any>{{{3, 4}, {5, 6}}}}) ==
        Batch<Any>{{{1, 3, 4}, {2, 5, 6}}});
  CHECK_THROWS_WITH(model.predict(std::tuple{a, Batch<Any>(1, 3, 1)}),
                    Contains("Concat (layer \"0\") needs extents that agree, but got 2 and 3"));
}

TEST_CASE("Reshape checks a number of elements that is a product of dynamic extents") {
  using Any = Shape<dynamic, dynamic>;
  TestModel<Sequential<ReLU, Reshape<-1, 2>>, Any> model;
  auto pass = model.forward(Batch<Any>{{{1, -2, 3}, {4, 5, -6}}}, {.input_gradient = true});
  model.backward(pass, pass.output());
  CHECK(pass.output().extent(1) == 3);
  CHECK(elements(pass.input_gradient()) == Elements{1, 0, 3, 4, 5, 0});
  CHECK_THROWS_WITH(model.predict(Batch<Any>(1, 3, 3)),
                    Contains("Reshape (layer \"1\") needs extents that agree, but got 9 and 8"));
}

template <class Net, class... In>
using Result = detail::NetworkResult<Net, detail::Values<In...>>;
template <class Net, class... In>
constexpr bool refused = detail::is_unmet<Result<Net, In...>>;

// A static extent of one input fixes the dynamic extent of another.
static_assert(std::same_as<Result<Concat<Dim<2>>, Shape<dynamic, 2>, Shape<5, 3>>,
                           detail::Values<Shape<5, 5>>>);
static_assert(refused<Concat<Dim<2>>, Shape<dynamic, 2>, Shape<5, 3>, Shape<6, 3>>);
static_assert(refused<Reshape<3, 3>, Shape<dynamic, 2>>);

// An extent that sizes a parameter must be static.
static_assert(refused<BatchNorm1d<>, Shape<dynamic, 4>>);
static_assert(refused<BatchNorm2d<>, Shape<dynamic, 4, 4>>);
static_assert(refused<Standardize<>, Shape<4, dynamic>>);
static_assert(refused<GRU<2>, Shape<4, dynamic>>);
static_assert(refused<PositionEmbedding<>, Shape<dynamic, 4>>);
static_assert(refused<PositionEmbedding<MaxLength<9>>, Shape<4, dynamic>>);
static_assert(refused<PositionEmbedding<MaxLength<3>>, Shape<4, 4>>);

}  // namespace dynamic_test
