// What a user is told about the mistakes in a layer that only show when it runs.
#include <array>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace layer_mistakes_test {

using namespace lamina;
using namespace support;

enum class Mistake : std::uint8_t {
  none,
  adds_to_output,
  skips_a_row,
  adds_to_gradient,
  makes_nan,
  assumes_rows,
  rounds,
  doubles,
  throws_standard,
  throws_derived
};

// It is chosen at run time, since each type of model takes long to compile.
inline Mistake planted = Mistake::none;

struct OwnError : Error {
  using Error::Error;
};

// y = x weight^T
struct Product {
  static constexpr std::string_view name = "Product";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = Shape<2>;
    static constexpr std::array parameters{
        Parameter{.name = "weight", .shape = {Output::size, In::size}, .fan_in = In::size}};
    using Weight = Shape<Output::size, In::size>;

    template <class Context>
    static void forward(const Context& context) {
      if (planted == Mistake::throws_standard) throw std::logic_error("mine");
      if (planted == Mistake::throws_derived) throw OwnError("mine");
      auto y = matmul(context.input(), transpose(context.parameter(0).template reshape<Weight>()));
      if (planted == Mistake::makes_nan) fill(y, std::numeric_limits<double>::quiet_NaN());
      if (planted == Mistake::rounds) y = cast<typename Context::Scalar>(cast<float>(y));
      for (Index n = planted == Mistake::skips_a_row ? 1 : 0; n < y.extent(0); ++n) {
        if (planted == Mistake::adds_to_output) y[n] += context.output()[n];
        copy(y[n], context.output()[n]);
      }
    }

    static void backward(const auto& context) {
      const auto dw = matmul(transpose(context.output_gradient()), context.input());
      context.gradient(0).template reshape<Weight>() += dw;

      auto dx = matmul(context.output_gradient(), context.parameter(0).template reshape<Weight>());
      if (planted == Mistake::doubles) dx *= 2;
      const auto result = context.input_gradient();
      for (Index n = 0; n < (planted == Mistake::assumes_rows ? dx.extent(0) : result.extent(0));
           ++n) {
        if (planted == Mistake::adds_to_gradient) dx[n] += result[n];
        copy(dx[n], result[n]);
      }
    }
  };
};

using Net = Sequential<Sequential<Product>>;
using Checked = Model<Net, Shape<3>, Tested, double>;
using Rows = Batch<Shape<3>, Cpu, double>;

inline double check(Mistake mistake) {
  planted = mistake;
  return check_gradients(Checked{}, Rows{{10, -20, 5}, {3, 2, -1}});
}

TEST_CASE("The manual's product over a batch gives a weight's gradient") {
  REQUIRE(check(Mistake::none) < 1e-7);
}

TEST_CASE("A layer's output and input gradient start as zeros") {
  CHECK(check(Mistake::adds_to_output) < 1e-7);
  CHECK(check(Mistake::adds_to_gradient) < 1e-7);

  // The second step's output has the memory of the first's.
  Checked model;
  Trainer trainer{model, MSELoss{}, SGD{.lr = 0}};
  const auto loss_with = [&](Mistake mistake) {
    planted = mistake;
    return loss_of(trainer.step(Rows{{1, 2, 3}}, Batch<Shape<2>, Cpu, double>{{3, 3}}));
  };
  CHECK(loss_with(Mistake::none) != 9);
  CHECK(loss_with(Mistake::skips_a_row) == 9);
}

TEST_CASE("check_gradients refuses an output that is NaN") {
  CHECK_THROWS_WITH(check(Mistake::makes_nan), Contains("is wrong") && Contains("nan"));
}

TEST_CASE("check_gradients suspects a float only if the difference is small") {
  CHECK_THROWS_WITH(check(Mistake::rounds), Contains("the check runs in double"));
  planted = Mistake::doubles;
  Checked model;
  fill(model.parameters(), 100);
  CHECK_THROWS_WITH(check_gradients(model, Rows(2)), Contains("is wrong") && !Contains("float"));
}

TEST_CASE("An error in a user's layer says where it was, and the step changes nothing") {
  Checked model;
  Trainer trainer{model, MSELoss{}, SGD{.lr = 0.1}};
  const Rows x{{1, 2, 3}};
  const Batch<Shape<2>, Cpu, double> y{{1, 2}};
  Checked twin = model;
  planted = Mistake::assumes_rows;
  CHECK_THROWS_WITH(trainer.step(x, y),
                    Contains("in backward of Product (layer \"0.0\"): index 0") &&
                        Contains("input_gradient() has no rows"));
  CHECK(same_state(model, twin));
  planted = Mistake::none;
  trainer.step(x, y);
  Trainer{twin, MSELoss{}, SGD{.lr = 0.1}}.step(x, y);
  CHECK(same_state(model, twin));
}

TEST_CASE("An exception from a user's layer keeps its type, and only an Error gains words") {
  const Checked model;
  planted = Mistake::throws_standard;
  CHECK_THROWS_AS(model.predict(Rows(1)), std::logic_error);
  CHECK_THROWS_WITH(model.predict(Rows(1)), "mine");
  planted = Mistake::throws_derived;
  CHECK_THROWS_AS(model.predict(Rows(1)), OwnError);
  CHECK_THROWS_WITH(model.predict(Rows(1)), "in forward of Product (layer \"0.0\"): mine");
}

}  // namespace layer_mistakes_test
