#include <cmath>
#include <numbers>

#include "support/operands.hpp"

namespace fill_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

template <class T>
Vector<T> normal(Index size, double mean = 0, double deviation = 1) {
  Vector<T> x(size);
  fill_normal(x, Seed{1}, mean, deviation);
  return x;
}

// The numbers come from a separate implementation of Philox, in exact integers.
TEST_CASE("A seed always gives the same numbers") {
  CHECK(elements(uniform<double>(4, 0, 1)) == Elements{0.29125199334416874, 0.45565652677579904,
                                                       0.09492488350025763, 0.4437523216844721});
  CHECK(normal<float>(3) ==
        vector_of({-0.7977665515678569F, 0.22820824271897014F, -0.41902278331290704F}));
  CHECK(uniform(4, 0, 1, 1) != uniform(4, 0, 1, 2));
}

TEMPLATE_TEST_CASE("A seeded fill does not depend on the device or the number of threads", "",
                   float, double) {
  const ScopedThreads threads{1};
  Batch<Shape<>, Cpu, TestType> even(many);
  Batch<Shape<>, Cpu, TestType> bell(many);
  fill_uniform(even, Seed{1}, -0.3, 1.1);
  fill_normal(bell, Seed{1}, 0.3, 1.1);
  set_num_threads(GENERATE(2, 3, 7));
  CHECK(on_host(uniform<TestType>(many, -0.3, 1.1)) == even);
  CHECK(on_host(normal<TestType>(many, 0.3, 1.1)) == bell);
}

TEST_CASE("A seeded fill does not depend on the shape, the size or the element type") {
  Tensor<Shape<3, 3>, Tested> square;
  fill_normal(square, Seed{1});
  CHECK(square.reshape<Shape<9>>() == cast<float>(normal<double>(20).slice(0, 9)));
}

TEST_CASE("A seeded fill of an odd number of elements stays inside its view") {
  Tensor<Shape<3, 3>, Tested> x;
  fill_uniform(x[1], Seed{1}, 1, 2);
  fill_normal(x.slice(0, 0), Seed{1});
  CHECK(amin(x[1]) >= 1);
  CHECK(elements(x[0] + x[2]) == Elements{0, 0, 0});
}

TEMPLATE_TEST_CASE("Seeded fills have the mean and variance asked for", "", float, double) {
  // Each margin is about four standard errors.
  const auto even = uniform<TestType>(many, -1, 5);
  CHECK(mean(even) == Approx(2).margin(0.022));
  CHECK(mean(pow(even - 2, 2)) == Approx(3).margin(0.034));
  const auto bell = normal<TestType>(many, 3, 2);
  CHECK(mean(bell) == Approx(3).margin(0.026));
  CHECK(mean(pow(bell - 3, 2)) == Approx(4).margin(0.072));
  CHECK(elements(normal<TestType>(2, 3, 0)) == Elements{3, 3});
}

TEST_CASE("Normal numbers are the Box-Muller transform of the uniform ones") {
  const auto even = on_host(uniform<double>(10'000, 0, 1));
  Batch<Shape<>, Cpu, double> expected(even.size());
  for (Index i = 0; i < even.size(); i += 2) {
    const double radius = std::sqrt(-2 * std::log(1 - even(i)));
    expected(i) = radius * std::cos(2 * std::numbers::pi * even(i + 1));
    expected(i + 1) = radius * std::sin(2 * std::numbers::pi * even(i + 1));
  }
  CHECK(allclose(on_host(normal<double>(even.size())), expected, 0, 1e-14));
}

TEMPLATE_TEST_CASE("Rounding never takes a uniform number to its upper bound", "", float, double) {
  const TestType next = std::nextafter(TestType(1), TestType(2));
  CHECK(elements(uniform<TestType>(100, 1, next)) == Elements(100, 1));
}

TEST_CASE("Seeded fills refuse bad arguments, and change nothing") {
  auto x = vector_of({7});
  CHECK_THROWS_WITH(fill_uniform(x, Seed{1}, 2, 1), Contains("low < high, but got 2 and 1"));
  CHECK_THROWS_AS(fill_uniform(x, Seed{1}, 1, 1 + 1e-12), Error);
  CHECK_THROWS_AS(fill_uniform(x, Seed{1}, 0, 1e300), Error);
  CHECK_THROWS_AS(fill_uniform(x, Seed{1}, not_a_number<double>, 1), Error);
  CHECK_THROWS_WITH(fill_normal(x, Seed{1}, 0, -1), Contains("but got 0 and -1"));
  CHECK_THROWS_AS(fill_normal(x, Seed{1}, infinity<double>), Error);
  CHECK_THROWS_AS(fill_normal(x, Seed{1}, 0, not_a_number<double>), Error);
  CHECK(x.item() == 7);
}

}  // namespace fill_test
