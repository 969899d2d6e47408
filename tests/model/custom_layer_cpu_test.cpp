// Layers that a user writes, and check_gradients on them.
#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "train/manual.hpp"

namespace custom_layer_test {

using namespace lamina;
using namespace support;

enum class Fault : std::uint8_t { none, parameter, input, overwrites };

// y = gain x, with a gain for each element.
template <Fault Planted = Fault::none>
struct Gain {
  static constexpr std::string_view name = "Gain";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static constexpr std::array parameters{
        Parameter{.name = "gain", .shape = {In::size}, .value = 1}};

    static void forward(const auto& context) {
      const auto* x = context.input().data();
      auto* y = context.output().data();
      for (Index i = 0; i < context.input().size(); ++i) {
        y[i] = context.parameter(0)(i % In::size) * x[i];
      }
    }

    static void backward(const auto& context) {
      const auto* x = context.input().data();
      const auto* dy = context.output_gradient().data();
      if (Planted == Fault::overwrites) fill(context.gradient(0), 0);
      for (Index i = 0; i < context.input().size(); ++i) {
        context.gradient(0)(i % In::size) += Planted == Fault::parameter ? dy[i] : dy[i] * x[i];
      }
      const auto dx = context.input_gradient();
      for (Index i = 0; i < dx.size(); ++i) {
        dx.data()[i] = Planted == Fault::input ? dy[i] : dy[i] * context.parameter(0)(i % In::size);
      }
    }
  };
};

TEST_CASE("A user's layer sees PyTorch's layout between layers that use another") {
  Model<Sequential<MaxPool2d<1>, Gain<>, MaxPool2d<1>>, Shape<2, 1, 2>> model;
  set_values(model, "1.gain", {1, 10, 100, 1000});
  REQUIRE(elements(model.predict(Batch<Shape<2, 1, 2>>{{{{1, 2}}, {{3, 4}}}})) ==
          Elements{1, 20, 300, 4000});
}

TEST_CASE("check_gradients passes a right layer and names what is wrong in others") {
  REQUIRE(check_gradients<Gain<>, Shape<3>>() < 1e-8);
  REQUIRE_THROWS_WITH((check_gradients<Gain<Fault::parameter>, Shape<3>>()),
                      Contains("\"gain\" is wrong at element 0"));
  REQUIRE_THROWS_WITH((check_gradients<Gain<Fault::input>, Shape<3>>()),
                      Contains("\"input\" is wrong at element 0"));
  REQUIRE_THROWS_WITH((check_gradients<Gain<Fault::overwrites>, Shape<3>>()), Contains("gain"));
  REQUIRE_THROWS_WITH((check_gradients<Gain<>, Shape<3>>({.eps = 0})), Contains("positive eps"));
}

TEST_CASE("The manual's layer with a matrix has PyTorch's order of axes, and right gradients") {
  Model<manual::Projection<2>, Shape<3>, Cpu, double> model;
  REQUIRE(tensor_shape(model, "weight") == std::vector<Index>{2, 3});
  set_values(model, "weight", {1, 2, 3, 4, 5, 6});
  const Batch<Shape<3>, Cpu, double> x{{1, 10, 100}, {0, 1, 0}};
  REQUIRE(elements(model.predict(x)) == Elements{321, 654, 2, 5});
  REQUIRE(check_gradients(model, x) < 1e-6);
}

TEST_CASE("A parameter that a layer describes wrongly is refused") {
  detail::TensorDirectory directory;
  const auto add = [&](const Parameter& spec) {
    directory.use("w", spec, detail::DType::f32, false);
  };
  REQUIRE_THROWS_WITH(add({.name = "w", .shape = {2, 3}, .order = {2, 1}}), Contains("[2, 1]"));
  REQUIRE_THROWS_WITH(add({.name = "w", .shape = {2, 3}, .order = {1}}),
                      Contains("each axis once"));
  REQUIRE_THROWS_WITH(add({.name = "w", .shape = {2, 0}}), Contains("positive extents"));
  add({.name = "w"});
  REQUIRE_THROWS_WITH(add({.name = "w"}), Contains("two parameters have the name w"));
}

// y = x + the row of a table that a token picks.
struct Shift {
  static constexpr std::string_view name = "Shift";

  template <std::same_as<Of<std::int64_t, Shape<>>> Token, std::same_as<Shape<>> In>
  struct Bound {
    using Output = Shape<1>;
    static constexpr std::array parameters{Parameter{.name = "table", .shape = {3}}};

    static void forward(const auto& context) {
      for (Index i = 0; i < context.batch_size(); ++i) {
        context.output()(i, 0) =
            context.template input<1>()(i) + context.parameter(0)(context.input()(i));
      }
    }

    static void backward(const auto& context) {
      const auto dx = context.template input_gradient<1>();
      for (Index i = 0; i < context.batch_size(); ++i) {
        context.gradient(0)(context.input()(i)) += context.output_gradient()(i, 0);
        if (dx.size() > 0) dx(i) = context.output_gradient()(i, 0);
      }
    }
  };
};

using TokenAndValue = Inputs<Named<"token", Of<std::int64_t, Shape<>>>, Named<"value", Shape<>>>;
using Doubles = Batch<Shape<>, Cpu, double>;

TEST_CASE("Several typed inputs pass as a tuple to every part") {
  Model<Sequential<Shift, Identity>, TokenAndValue, Cpu, double> model;
  const std::tuple x{Labels{0, 1, 2, 1}, Doubles{0.5, 1.0, -1.0, 2.0}};
  const Batch<Shape<1>, Cpu, double> y{{1.5}, {3.0}, {2.0}, {4.0}};
  REQUIRE(check_gradients(model, x) < 1e-8);

  Trainer trainer{model, MSELoss{}, SGD{.lr = 0.5}};
  trainer.step(x, y);
  trainer.fit(TensorDataset{x, y}, {.epochs = 100, .batch_size = 4});
  REQUIRE(distance(values_of(model, "0.table"), std::array{1, 2, 3}) < 1e-9);
  REQUIRE(distance(model.predict(x), y) < 1e-9);

  std::array<double, 1> output{};
  Predictor{model}(std::array<std::int64_t, 1>{2}, std::array{0.25}, output);
  REQUIRE(output[0] == Approx(3.25));

  REQUIRE_THROWS_WITH(model.predict(std::tuple{Labels(2), Doubles(3)}), Contains("[2, 3]"));
}

struct Throwing {
  static constexpr std::string_view name = "Throwing";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static void forward(const auto& context) { context.buffer(0); }
    static void backward(const auto& /*context*/) {}
  };
};

TEST_CASE("A layer that throws leaves the statistics before it as they were") {
  Model<Sequential<BatchNorm1d<>, Throwing>, Shape<4>> model;
  const auto before = model;
  REQUIRE_THROWS_WITH(
      model.forward(random_batch<Shape<4>>(3)),
      Contains("in forward of Throwing (layer \"1\"): the layer asked for parameter 0"));
  REQUIRE(same_state(model, before));
}

}  // namespace custom_layer_test
