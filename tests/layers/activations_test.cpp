// The activations that are differentiated by dual numbers, a user's among them, and LogSoftmax.
#include "lamina/layers/activations.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>

#include "lamina/layers/elementwise.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace activations_test {

using namespace lamina;
using namespace support;

// Each function that a user's activation can call, with numbers of several types.
struct Everything {
  static constexpr std::string_view name = "Everything";

  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    const auto square = x * x;
    auto y = where((x > 0.25 && x <= 0.75F) || !(x >= -0.5), sin(x), cos(x) / 3);
    y += maximum(x, 0.5) - minimum(2U * x, square) * abs(x);
    y += exp(x) / (2L + tanh(x)) + log(1 + square) * sigmoid(x);
    y -= log1p(square) * expm1(x) - sqrt(square + 1) * erf(x) - erfc(x);
    y += pow(x, 3) + pow(square + 1, -1.5) + pow(2, x) + pow(square + 0.5, x);
    y /= 8;
    return y;
  }
};

using Defaults = Sequential<Residual<LeakyReLU<>>, Residual<ELU<>>, Residual<GELU<>>,
                            Residual<SiLU>, Residual<Softplus<>>>;
// The pool leaves the channels last.
using WithOptions =
    Sequential<MaxPool2d<1>, Residual<ELU<Alpha<0.5>>, LeakyReLU<0.2>>,
               Residual<GELU<ApproximateTanh>, Softplus<LinearAbove<1.5>, Beta<2.0>>>,
               Residual<LogSoftmax<>, LogSoftmax<Dim<-1>>>>;
using Picture = Shape<3, 2, 5>;

TEST_CASE("The activations match PyTorch", "[pytorch]") {
  parity::layers<Defaults, Shape<19>>("activations/defaults");
  parity::layers<Defaults, Shape<19>>("activations/defaults_wide");
  parity::layers<WithOptions, Picture>("activations/options");
}

TEST_CASE("A user's activation has the derivatives that PyTorch finds", "[pytorch]") {
  parity::layers<ElementwiseLayer<Everything>, Shape<19>>("activations/everything");
  STATIC_REQUIRE(ElementwiseLayer<Everything>::name == "Everything");
}

TEST_CASE("The activations' gradients match finite differences") {
  using All = Sequential<ElementwiseLayer<Everything>, WithOptions, Defaults>;
  REQUIRE(check_gradients<All, Picture, Tested>() < 1e-6);
}

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
using Points = Batch<Shape<>, Tested>;

// Runs a bound layer's two functors, which needs no model.
template <class Layer>
void require_at(const Points& x, const Elements& values, const Elements& slopes) {
  CAPTURE(Layer::name);
  using Bound = detail::BoundLayer<Layer, Shape<>>;
  struct Context {
    const Points& x;
    Points& y;
    Points& dx;
    const Points& dy;

    auto queue() const { return detail::Queue<Tested>::current(); }
    auto input() const { return x.view(); }
    auto output() const { return y.view(); }
    auto input_gradient() const { return dx.view(); }
    auto output_gradient() const { return dy.view(); }
  };
  Points y(x.size());
  Points dx(x.size());
  const Points ones = y + 1;
  Bound::forward(Context{x, y, dx, ones});
  Bound::backward(Context{x, y, dx, ones});
  const Elements found_values = elements(y);
  const Elements found_slopes = elements(dx);
  for (std::size_t i = 0; i < found_values.size(); ++i) {
    CAPTURE(i);
    if (std::isnan(values[i])) {
      CHECK(std::isnan(found_values[i]));
    } else {
      CHECK(found_values[i] == Approx(values[i]).epsilon(1e-6));
      CHECK(found_slopes[i] == Approx(slopes[i]).epsilon(1e-6));
    }
  }
}

TEST_CASE("The activations are right at zero and far from it, and pass a NaN on") {
  const Points x{-1000, 0, 1000, not_a_number};
  require_at<LeakyReLU<>>(x, {-10, 0, 1000, not_a_number}, {0.01, 0.01, 1});
  require_at<ELU<Alpha<0.5>>>(x, {-0.5, 0, 1000, not_a_number}, {0, 0.5, 1});
  require_at<GELU<>>(x, {0, 0, 1000, not_a_number}, {0, 0.5, 1});
  require_at<GELU<ApproximateTanh>>(x, {0, 0, 1000, not_a_number}, {0, 0.5, 1});
  require_at<SiLU>(x, {0, 0, 1000, not_a_number}, {0, 0.5, 1});
  require_at<Softplus<>>(x, {0, std::numbers::ln2, 1000, not_a_number}, {0, 0.5, 1});
}

struct Guarded {
  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    return where(x > 0, sqrt(x) + log(x), 3 * x) + sqrt(maximum(x - 5, 0));
  }
};

struct Kinked {
  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    return maximum(0, x) + 10 * minimum(x, 1) + 100 * abs(x) + where(x == 2, 1000, 0) +
           where(x != 1, 0, 0.5) + pow(x, 0);
  }
};

TEST_CASE("What a user's activation does not choose leaves no NaN in its derivative") {
  require_at<ElementwiseLayer<Guarded>>({-1, 0, 1}, {-3, 0, 1}, {3, 3, 1.5});
}

TEST_CASE("At a tie the slopes are averaged, and abs is flat at zero, as in PyTorch") {
  require_at<ElementwiseLayer<Kinked>>({0, 1, 2, not_a_number}, {1, 112.5, 1213, not_a_number},
                                       {10.5, 106, 101});
}

}  // namespace activations_test
