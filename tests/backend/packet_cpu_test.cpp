#include "backend/harness.hpp"

namespace packet_cpu_test {

using namespace harness;
using detail::abs;  // not the C library's, which takes an int

// Both signs of every magnitude, finely where the exponential is finite, and the special values.
template <concepts::Scalar T>
Buffer<T> whole_range() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{0, (Limits::max)(), infinity<T>, not_a_number<T>};
  for (int power = Limits::min_exponent; power < Limits::max_exponent; ++power) {
    values.push_back(std::ldexp(T(0.7), power));
  }
  for (int step = 1; step < 16 * Limits::max_exponent; ++step) values.push_back(T(step) / 16);

  Buffer<T> result(2 * std::ssize(values));
  for (Index i = 0; i < result.size(); ++i)
    result[i] = values[to_size(i / 2)] * (i % 2 == 0 ? T(1) : T(-1));
  return result;
}

// `function` takes a packet or a number. For a number it is the standard library's. `slack` is
// a magnitude that errors are in proportion to, besides the result's.
template <concepts::Scalar T>
void check_function(const char* name, const auto& function, double slack = 0) {
  const Buffer<T> x = whole_range<T>();
  Answers answers{x.size()};
  for (Index i = 0; i < x.size(); ++i) {
    answers[i] = about(static_cast<T>(function(x(i))));
    // A denormal result may be flushed to zero.
    answers[i].scale += (std::numeric_limits<T>::min)() / tolerance<T> + slack;
  }
  Buffer<T> y(x.size());
  const auto assign = [&](auto& out, auto in) { out = function(in); };
  for_each(Queue<Cpu>{}, x.size(), assign, y.data(), x.data());
  require_matches(name, y, answers);
}

// MinGW's sin and cos know too few digits of pi to be a reference for huge angles.
template <class V>
V angle(V x) {
#if defined(__MINGW32__)
  return minimum(maximum(x, V{-0x1p30}), V{0x1p30});
#else
  return x;
#endif
}

TEMPLATE_TEST_CASE("Packets agree with the standard library over the whole range", "[backend]",
                   float, double) {
  check_function<TestType>("negation", [](auto x) { return -x; });
  check_function<TestType>("abs", [](auto x) { return abs(x); });
  check_function<TestType>("sqrt", [](auto x) { return sqrt(x); });
  check_function<TestType>("exp", [](auto x) { return exp(x); });
  check_function<TestType>("log", [](auto x) { return log(x); });
  check_function<TestType>("tanh", [](auto x) { return tanh(x); });
  check_function<TestType>("log1p", [](auto x) { return log1p(x); });
  check_function<TestType>("expm1", [](auto x) { return expm1(x); });
  check_function<TestType>("erf", [](auto x) { return erf(x); });
  check_function<TestType>("erfc", [](auto x) { return erfc(x); }, 1e-4);
  check_function<TestType>("sin", [](auto x) { return sin(angle(x)); }, 0.1);
  check_function<TestType>("cos", [](auto x) { return cos(angle(x)); }, 0.1);
  check_function<TestType>("pow", [](auto x) { return pow(x, decltype(x){1.5}); });
  check_function<TestType>("odd pow", [](auto x) { return pow(x, decltype(x){-3}); });
  check_function<TestType>("log of tiny", [](auto x) { return log(x * decltype(x){0x1p-10}); });
  check_function<TestType>("sigmoid", [](auto x) { return sigmoid(x); });
  check_function<TestType>("maximum", [](auto x) { return maximum(x, decltype(x){1}); });
  check_function<TestType>("minimum", [](auto x) { return minimum(x, decltype(x){1}); });
}

}  // namespace packet_cpu_test
