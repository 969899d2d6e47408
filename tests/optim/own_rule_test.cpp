#include <algorithm>
#include <cmath>

#include "lamina/core/tensor.hpp"
#include "lamina/optim/optimizer.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"

namespace own_rule_test {

using namespace lamina;

struct EveryFunction {
  LAMINA_HOST_DEVICE void operator()(auto& p, auto g, auto& v) const {
    const auto a = abs(g) + 0.5;
    v *= 0.9;
    v += exp(g) + expm1(g) + log(a) + log1p(a) + sqrt(a) + pow(g, 2) + pow(a, g);
    v -= tanh(g) + sigmoid(g) + erf(g) - erfc(g) + sin(g) + cos(g);
    v /= 2;
    p -= +g * 0.1 - 1 / a + maximum(g, 0) + 3 * minimum(-g, 0.5F);
    p += where(g > 0, 1, 0) + where(g >= 1, 2, 0) + where(g == 1 || g < -1, 4, 0) +
         where(g != 0 && !(g <= -1), 8, 0);
  }
};

inline double next_velocity(double v, double g) {
  const double a = std::abs(g) + 0.5;
  const double gain = std::exp(g) + std::expm1(g) + std::log(a) + std::log1p(a) + std::sqrt(a) +
                      g * g + std::pow(a, g);
  const double loss = std::tanh(g) + 1 / (1 + std::exp(-g)) + std::erf(g) - std::erfc(g) +
                      std::sin(g) + std::cos(g);
  return (0.9 * v + gain - loss) / 2;
}

inline double next_parameter(double p, double g) {
  p -= g * 0.1 - 1 / (std::abs(g) + 0.5) + (std::max)(g, 0.0) + 3 * (std::min)(-g, 0.5);
  return p + (g > 0 ? 1 : 0) + (g >= 1 ? 2 : 0) + (g == 1 || g < -1 ? 4 : 0) +
         (g != 0 && g > -1 ? 8 : 0);
}

template <concepts::Scalar T>
void check_rule(double tolerance) {
  using D = support::Tested;
  constexpr Index size = 19;  // whole packets and a short one
  Tensor<Shape<3, size>, Cpu, T> start;
  for (Index i = 0; i < size; ++i) {
    start(0, i) = static_cast<T>(i);
    start(1, i) = static_cast<T>(i - 9) / 2;
    start(2, i) = static_cast<T>(3 - i);
  }
  auto arrays = start.template to<D>();
  const detail::WithMeanGradient<EveryFunction, T> halved{EveryFunction{}, {.second = 0.5}};
  detail::for_each(detail::Queue<D>::current(), size, halved, arrays.data(), arrays.data() + size,
                   arrays.data() + 2 * size);
  const auto end = arrays.template to<Cpu>();
  for (Index i = 0; i < size; ++i) {
    const double g = start(1, i) / 2;
    CAPTURE(g);
    CHECK(std::abs(end(0, i) - next_parameter(start(0, i), g)) < tolerance);
    CHECK(std::abs(end(2, i) - next_velocity(start(2, i), g)) < tolerance);
  }
}

TEST_CASE("A user's rule has the operators and functions of an activation") {
  check_rule<float>(1e-5);
  check_rule<double>(1e-13);
}

}  // namespace own_rule_test
