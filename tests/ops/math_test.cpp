#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "support/operands.hpp"

namespace math_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

using Exact = long double;

// Not lambdas, which nvcc also compiles for the GPU, where there is no long double.
namespace exact {
Exact abs(Exact x) { return std::abs(x); }
Exact sqrt(Exact x) { return std::sqrt(x); }
Exact exp(Exact x) { return std::exp(x); }
Exact log(Exact x) { return std::log(x); }
Exact sin(Exact x) { return std::sin(x); }
Exact cos(Exact x) { return std::cos(x); }
Exact tanh(Exact x) { return std::tanh(x); }
Exact sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }
Exact relu(Exact x) { return x < 0 ? 0 : x; }
Exact square(Exact x) { return x * x; }
Exact cube(Exact x) { return x * x * x; }
Exact inverse_root(Exact x) { return 1 / std::sqrt(x); }
Exact maximum(Exact x) { return x < 1 ? 1 : x; }
Exact minimum(Exact x) { return x > 1 ? 1 : x; }
Exact clamp(Exact x) { return std::abs(x) > 1 ? std::copysign(1.0L, x) : x; }
}  // namespace exact

template <class T>
struct Function {
  const char* name;
  Vector<T> (*of_tensor)(const Vector<T>&);
  Exact (*of_number)(Exact);
};

template <class T>
std::vector<Function<T>> functions() {
  using X = const Vector<T>&;
  return {{"abs", [](X x) { return abs(x); }, exact::abs},
          {"sqrt", [](X x) { return sqrt(x); }, exact::sqrt},
          {"exp", [](X x) { return exp(x); }, exact::exp},
          {"log", [](X x) { return log(x); }, exact::log},
          {"sin", [](X x) { return sin(x); }, exact::sin},
          {"cos", [](X x) { return cos(x); }, exact::cos},
          {"tanh", [](X x) { return tanh(x); }, exact::tanh},
          {"sigmoid", [](X x) { return sigmoid(x); }, exact::sigmoid},
          {"relu", [](X x) { return relu(x); }, exact::relu},
          {"square", [](X x) { return pow(x, 2); }, exact::square},
          {"cube", [](X x) { return pow(x, 3); }, exact::cube},
          {"root", [](X x) { return pow(x, 0.5); }, exact::sqrt},
          {"1 / root", [](X x) { return pow(x, -0.5); }, exact::inverse_root},
          {"maximum", [](X x) { return maximum(1, x); }, exact::maximum},
          {"minimum", [](X x) { return minimum(x, 1); }, exact::minimum},
          {"clamp", [](X x) { return clamp(x, -1, 1); }, exact::clamp}};
}

// The elements for which a function is further from the truth than docs/tensors.md allows.
template <class T>
Elements wrong_at(const Function<T>& function, const Vector<T>& input) {
  using Limits = std::numeric_limits<T>;
  const auto x = on_host(input);
  const auto y = on_host(function.of_tensor(input));
  Elements wrong;
  for (Index i = 0; i < x.size(); ++i) {
    const auto expected = static_cast<T>(function.of_number(x(i)));
    const T allowed = 4 * Limits::epsilon() * std::abs(expected) + Limits::min();
    const bool close = std::isfinite(expected) && std::abs(y(i) - expected) <= allowed;
    const bool same = y(i) == expected || (std::isnan(y(i)) && std::isnan(expected));
    if (!close && !same) wrong.push_back(x(i));
  }
  return wrong;
}

TEMPLATE_TEST_CASE("Elementwise functions match the standard library", "", float, double) {
  const double reach = GENERATE(1e-3, 1.0, 10.0, 120.0, 800.0);
  const auto x = uniform<TestType>(2003, -reach, reach);
  for (const auto& function : functions<TestType>()) {
    CAPTURE(function.name);
    CHECK(wrong_at(function, x).empty());
    CHECK(function.of_tensor({}).size() == 0);
  }
}

TEMPLATE_TEST_CASE("NaN and extreme values come out right in every lane and in the tail", "", float,
                   double) {
  using Limits = std::numeric_limits<TestType>;
  const TestType almost_overflows = std::log(Limits::max()) - TestType(0.01);
  for (const auto& function : functions<TestType>()) {
    CAPTURE(function.name);
    for (const TestType value :
         {not_a_number<TestType>, infinity<TestType>, -infinity<TestType>, TestType(0),
          -TestType(0), Limits::max(), Limits::lowest(), Limits::min(), almost_overflows}) {
      Elements wrong;
      for (Index position = 0; position < lanes_and_tail && wrong.empty(); ++position) {
        auto x = uniform<TestType>(lanes_and_tail, 0.5, 2);
        fill(x[position], value);
        wrong = wrong_at(function, x);
      }
      CAPTURE(wrong);
      CHECK(wrong.empty());
    }
  }
}

TEMPLATE_TEST_CASE("maximum and minimum pass on a NaN from either operand", "", float, double) {
  const Index position = GENERATE(range(Index{0}, lanes_and_tail));
  const Vector<TestType> zeros(lanes_and_tail);
  auto x = uniform<TestType>(lanes_and_tail, -1, 1);
  constexpr TestType nan = not_a_number<TestType>;
  fill(x[position], nan);
  for (const auto& y : {maximum(x, zeros), maximum(zeros, x), minimum(x, zeros), minimum(zeros, x),
                        maximum(zeros, nan), clamp(zeros, -1, nan)}) {
    CHECK(std::isnan(y[position].item()));
  }
}

TEST_CASE("Functions are exact where the result is") {
  CHECK(elements(sqrt(vector_of({0, 1, 4, 9}))) == Elements{0, 1, 2, 3});
  CHECK(elements(exp(vector_of({0, -infinity<float>}))) == Elements{1, 0});
  CHECK(elements(sigmoid(vector_of({-1000, 0, 1000}))) == Elements{0, 0.5, 1});
  CHECK(sigmoid(Tensor<Shape<1, 1>, Tested>{}[0]).item() == 0.5F);
  CHECK(elements(maximum(vector_of({1, 5}), vector_of({3, 2}))) == Elements{3, 5});
  CHECK(elements(minimum(vector_of({1, 5}), vector_of({3, 2}))) == Elements{1, 2});
}

TEST_CASE("clamp gives the upper bound when the bounds are crossed") {
  CHECK(elements(clamp(vector_of({0, 5}), 3, 1)) == Elements{1, 1});
}

TEST_CASE("abs, relu and clamp take integers") {
  const auto x = vector_of<std::int64_t>({-3, 0, 7});
  CHECK(elements(abs(x)) == Elements{3, 0, 7});
  CHECK(elements(relu(x)) == Elements{0, 0, 7});
  CHECK(elements(clamp(x, -1, 2)) == Elements{-1, 0, 2});
  CHECK(abs(vector_of<std::uint8_t>({200})).item() == 200);
  CHECK_THROWS_WITH(maximum(x, vector_of<std::int64_t>({1})),
                    "maximum needs equal shapes, but got [3] and [1]");
}

}  // namespace math_test
