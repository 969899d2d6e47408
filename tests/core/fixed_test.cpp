#include "lamina/core/fixed.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <sstream>
#include <thread>

#include "support/catch.hpp"

namespace fixed_test {
using namespace lamina;

using Q = Fixed<8, 4>;
using Limits = std::numeric_limits<Q>;

static_assert(sizeof(Q) == 1 && sizeof(Fixed<9, 4>) == 2 && sizeof(Fixed<17, 4>) == 4);
static_assert(Q{1.5} * Q{-2.25} == -3.375 && Q{1.5}.raw() == 24 && Q::from_raw(-8) == -0.5);
static_assert(Limits::lowest() == -8 && (Limits::max)() == 7.9375 && Limits::epsilon() == 0.0625);
static_assert(Limits::is_exact && !Limits::is_integer && !Limits::has_infinity);
static_assert(Q{7} < 100 && Q{100} != 100 && 0.51 > Q{0.5} && Q{-1} < Q{1});

// Doubles hold every sum and product of such words, and tell a tie in a quotient from a near one.
template <class T>
void check_every_pair() {
  constexpr int half = 1 << (T::word_bits - 1);
  constexpr double one = 1 << T::fraction_bits;
  int wrong = 0;
  std::int64_t overflows = 0;
  const auto check = [&](T result, double exact_steps) {
    const double rounded = std::nearbyint(exact_steps);
    const double expected = std::isnan(rounded) ? 0 : std::clamp<double>(rounded, -half, half - 1);
    overflows += expected == rounded ? 0 : 1;
    wrong += result.raw() == expected ? 0 : 1;
  };

  const OverflowCounter counter;
  for (int i = -half; i < half; ++i) {
    const T a = T::from_raw(i);
    check(-a, -i);
    check(abs(a), std::abs(i));
    for (int j = -half; j < half; ++j) {
      const T b = T::from_raw(j);
      check(a + b, i + j);
      check(a - b, i - j);
      check(a * b, i * j / one);
      check(a / b, i * one / j);
      check(a + 3 * j, i + 3 * j * one);
      check(3 * j - a, 3 * j * one - i);
      check(a * (j / 64.0), i * j / 64.0);
      check(a / (3 * j), i / (3.0 * j));
      check(3 * j / a, 3 * j * one * one / i);
      check(T{i * j / 8.0 / one}, i * j / 8.0);
    }
  }
  CHECK(wrong == 0);
  CHECK(counter.count() == overflows);
}

TEST_CASE("Fixed rounds ties to even, saturates and counts, for every pair of small words") {
  check_every_pair<Q>();
  check_every_pair<Fixed<6, 0>>();
  check_every_pair<Fixed<7, 6>>();
  check_every_pair<Fixed<2, 1>>();
}

TEST_CASE("a plain number beside a Fixed is neither rounded nor saturated") {
  const OverflowCounter counter;
  CHECK((Fixed<20, 12>(100) / 255).raw() == 1606);  // 0.392
  CHECK(Q(-5) + 10 == 5);
  CHECK(10 - Q(5) == 5);
  CHECK(Q(7) * 0.01 == 0.0625);
  CHECK(20 / Q(4) == 5);
  Q x = -5;
  CHECK((x += 10) == 5);
  CHECK((x /= 80U) == 0.0625);
  CHECK((x *= 100.0F) == 6.25);
  CHECK((x -= 14LL) == -7.75);
  CHECK(counter.count() == 0);
  CHECK(Q(1) + 10 == (Limits::max)());
  CHECK(Q(1) * std::nan("") == 0);
  CHECK(counter.count() == 2);
}

TEST_CASE("the widest Fixed works at the ends of its range") {
  using Wide = Fixed<32, 31>;
  constexpr Wide least = std::numeric_limits<Wide>::lowest();
  constexpr Wide most = (std::numeric_limits<Wide>::max)();
  const OverflowCounter counter;
  CHECK((most * most).raw() == most.raw() - 1);
  CHECK(least * most == -most);
  CHECK(most / least == -most);
  CHECK(counter.count() == 0);
  CHECK(least * least == most);
  CHECK(least / Wide::from_raw(1) == least);
  CHECK(least - most == least);
  CHECK(counter.count() == 3);
}

TEST_CASE("Fixed converts from any number") {
  const OverflowCounter counter;
  const Q infinite = std::numeric_limits<float>::infinity();
  const Q huge = -1e308;
  const Q not_a_number = std::nan("");
  const Q large_integer = (std::numeric_limits<std::uint64_t>::max)();
  CHECK(counter.count() == 4);
  CHECK(infinite == (Limits::max)());
  CHECK(huge == Limits::lowest());
  CHECK(not_a_number == 0);
  CHECK(large_integer == (Limits::max)());

  CHECK(Q{Fixed<16, 12>{1.09375}} == 1.125);
  CHECK(static_cast<float>(Fixed<16, 12>{Q{-2.5}}) == -2.5F);
  CHECK(counter.count() == 4);

  std::ostringstream out;
  out << Q{-1.3};
  CHECK(out.str() == "-1.3125");
}

TEST_CASE("an OverflowCounter counts from its start, for its own thread") {
  Q x = 7;
  const OverflowCounter outer;
  x += 7;
  const OverflowCounter inner;
  x *= 2;

  std::int64_t elsewhere = 0;
  bool refused = false;
  std::thread{[&] {
    const OverflowCounter own;
    for (int i = 0; i < 5; ++i) x /= 0.5;
    elsewhere = own.count();
    try {
      elsewhere += outer.count();
    } catch (const Error&) {
      refused = true;
    }
  }}.join();

  CHECK(outer.count() == 2);
  CHECK(inner.count() == 1);
  CHECK(elsewhere == 5);
  CHECK(refused);
}

}  // namespace fixed_test
