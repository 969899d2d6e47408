// A model with dynamic extents can have a user's layers, lengths and `grad`, and can be inspected.
#include "support/dynamic.hpp"

#include <array>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string_view>
#include <tuple>

namespace dynamic_model_test {

using namespace lamina;
using namespace support;

using Steps = Shape<dynamic, 2>;
using Length = Of<std::int64_t, Shape<>>;
using Padded = Inputs<Named<"x", Steps>, Named<"lengths", Length>>;

// Multiplies each sequence by its number of steps.
struct TimesLength {
  static constexpr std::string_view name = "TimesLength";

  template <concepts::Shape In>
  struct Bound {
    using Output = In;

    static void forward(const auto& context) {
      copy(context.input() * context.input().extent(1), context.output());
    }
    static void backward(const auto& context) {
      if (context.input_gradient().size() == 0) return;
      copy(context.output_gradient() * context.input().extent(1), context.input_gradient());
    }
  };
};

using Twice = Graph<Node<"twice", Concat<>, "input", "input">>;

struct Pool {
  static auto forward(auto x) { return sum<1>(tanh(x)) * 2; }
};

using Inspected = Sequential<Linear<3>, TimesLength, Twice, Pool, Linear<2>>;

TEST_CASE("A dynamic model can be summarised, profiled, checked and cut short") {
  const TestModel<Inspected, Steps, double> model;
  const auto x = random_batch<Shape<5, 2>, double>(3);
  CHECK(model.summary() ==
        "Name     Layer        Output        Parameters    FLOPs\n"
        "         Input        [dynamic, 2]\n"
        "0        Linear       [dynamic, 3]           9  dynamic\n"
        "1        TimesLength  [dynamic, 3]           0        0\n"
        "2.twice  Concat       [dynamic, 3]           0        0\n"
        "3        Pool         [3]                    0  dynamic\n"
        "4        Linear       [2]                    8       12\n"
        "Total                                       17  dynamic\n");
  CHECK(model.summary(x) ==
        "Name     Layer        Output   Parameters  FLOPs\n"
        "         Input        [5, 2]\n"
        "0        Linear       [5, 3]            9     60\n"
        "1        TimesLength  [5, 3]            0      0\n"
        "2.twice  Concat       [10, 3]           0      0\n"
        "3        Pool         [3]               0     63\n"
        "4        Linear       [2]               8     12\n"
        "Total                                  17    135\n");
  CHECK(profile_of(model, x).front() == "0|Linear|180|180");
  CHECK(distance(model.predict<"1">(x), 5 * model.predict<"0">(x)) == 0);
  CHECK(model.predict<"2">(x).extent(1) == 10);
  CHECK(check_gradients(model, x) < 1e-7);
  CHECK(check_gradients<Inspected, Steps, Tested>() < 1e-7);

  const detail::LayerDescriber describer{detail::Access::plans(model).graph};
  CHECK(describer.stored_text(describer.layers[0]) == "Linear from input 0 [-1, 2] to [-1, 3]");
  CHECK(describer.stored_text(describer.layers[3]) ==
        "forward from \"2.twice\" through ([3] of \"2.twice\") to [3]");
}

// With a dynamic extent, the first layer's checks would be skipped, and the second layer's
// parameter would have no size.
struct StaticChecks : TimesLength {
  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(In::rank == 2, "StaticChecks needs two axes");
  }
};
struct GainPerStep : TimesLength {
  template <concepts::Shape In>
  struct Bound : TimesLength::Bound<In> {
    static constexpr std::array parameters{Parameter{.name = "gain", .shape = {In::extents[0]}}};
  };
};
static_assert(
    std::same_as<decltype(detail::check_layer<StaticChecks, Steps>()),
                 detail::UnmetNeed<detail::layer_needs_static_shapes, StaticChecks, Steps>>);
static_assert(std::same_as<decltype(detail::check_layer<GainPerStep, Steps>()),
                           detail::UnmetNeed<detail::layer_needs_parameters_of_static_shape,
                                             GainPerStep, Steps>>);

struct Rearrange {
  static auto forward(auto x) {
    auto wide = tanh(linear(x, parameter<"mix", Shape<4, 2>>(Normal{})));
    auto heads = transpose<1, 2>(unflatten<2, 2, 2>(wide));
    return flatten<2, 3>(transpose<1, 2>(heads * heads));
  }
};

using Moved = Sequential<Rearrange, Flatten, Reshape<-1, 4>, Permute<2, 1>, Permute<2, 1>>;

TEST_CASE("NaN padding of a dynamic length stays out through functions and reshapes") {
  const TestModel<Graph<Node<"a", Moved, "x">, Node<"b", GRU<2>, "a", "lengths">>, Padded, double>
      model;
  for (const Index steps : {2, 5}) {
    const auto padded_with = [&](double padding) {
      Batch<Steps, Cpu, double> x(2, steps);
      fill_normal(x, Seed{1});
      fill(x[1].slice(1, steps), padding);
      return results_of(model, std::tuple{x, Labels{steps, 1}});
    };
    CHECK(padded_with(std::numeric_limits<double>::quiet_NaN()) == padded_with(0));
  }
}

TEST_CASE("NaN padding in a memory stays out of cross-attention") {
  using In = Inputs<Named<"x", Steps>, Named<"memory", Steps>,
                    Named<"mask", Of<std::uint8_t, Shape<dynamic>>>>;
  const TestModel<Repeat<2, MultiheadAttention<1>>, In, double> model;
  const auto padded_with = [&](double padding) {
    auto memory = random_batch<Shape<3, 2>, double>(1);
    fill(memory[0][1], padding);
    const Batch<Shape<3>, Cpu, std::uint8_t> mask{{0, 1, 0}};
    return results_of(model, std::tuple{random_batch<Shape<4, 2>, double>(1), memory, mask});
  };
  CHECK(padded_with(std::numeric_limits<double>::quiet_NaN()) == padded_with(0));
}

TEST_CASE("Lengths are refused after a layer has changed a dynamic number of steps") {
  CHECK_THROWS_WITH((TestModel<Sequential<Twice, GRU<2>>, Padded, double>{}),
                    Contains("a layer before GRU (layer \"1\") changed the steps"));
  CHECK_THROWS_WITH((TestModel<Repeat<2, Sequential<GRU<2>, Twice>>, Padded, double>{}),
                    Contains("a layer before GRU (layer \"1.0\") changed the steps"));
  using Renamed =
      Graph<Node<"a", Twice, "x">, Node<"b", Sequential<Identity, GRU<2>>, "a", "lengths">>;
  CHECK_NOTHROW(TestModel<Renamed, Padded, double>{});
}

// The gradient of y * y / 2 with respect to y is y, which the test gives to `backward`.
struct Slope {
  static auto forward(auto x) {
    using Net = Sequential<Standardize<>, PositionEmbedding<MaxLength<6>>, Dropout<0.25>,
                           Permute<2, 1>, BatchNorm1d<>, Softmax<Dim<1>>, Flatten, Reshape<-1, 2>>;
    const auto y = layer<"joined", Concat<>>(layer<"net", Net>(x), x);
    return std::tuple{y, grad(y * y / 2, x)};
  }
};

TEST_CASE("grad equals the backward pass of layers with a dynamic length") {
  TestModel<Slope, Steps, double> model;
  set_values(model, "net.0.std", {0.5, 2});
  // With one sample of one step, the batch norm uses its running statistics.
  for (const Index size : {4, 1, 6}) {
    Batch<Steps, Cpu, double> x(size, size);
    fill_normal(x, Seed{size});
    auto pass = model.forward(x, {.input_gradient = true});
    const auto [y, slope] = pass.output();
    model.backward(pass, std::tuple{y, zeros_like(slope)});
    CHECK(distance(slope, pass.input_gradient()) < 1e-12);
  }
  CHECK(check_gradients(model, random_batch<Shape<3, 2>, double>(2)) < 1e-6);
}

}  // namespace dynamic_model_test
