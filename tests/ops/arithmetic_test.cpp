#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>

#include "support/operands.hpp"

namespace arithmetic_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

TEMPLATE_TEST_CASE("Arithmetic on tensors matches that on each element", "", float, double) {
  const ScopedThreads threads{GENERATE(1, 2)};
  const Index size = GENERATE(Index{0}, 1, 7, 15, 16, 17, 65, many);
  const auto a = uniform<TestType>(size, -2, 2);
  const auto b = uniform<TestType>(size, 1, 3, 2);
  const auto matches = [&](const Vector<TestType>& y, auto function) {
    auto expected = on_host(a);
    std::transform(expected.begin(), expected.end(), on_host(b).begin(), expected.begin(),
                   function);
    return on_host(y) == expected;
  };
  CAPTURE(size);
  CHECK(matches(a + b, std::plus{}));
  CHECK(matches(a - b, std::minus{}));
  CHECK(matches(a * b, std::multiplies{}));
  CHECK(matches(a / b, std::divides{}));
  CHECK(matches(-a, [](TestType x, TestType /*y*/) { return -x; }));
}

TEST_CASE("A number may stand on either side of a tensor") {
  const auto x = vector_of({1, 2, 4});
  CHECK(elements(x + 1) == Elements{2, 3, 5});
  CHECK(elements(x - 1) == Elements{0, 1, 3});
  CHECK(elements(1 - x) == Elements{0, -1, -3});
  CHECK(elements(0.5 * x) == Elements{0.5, 1, 2});
  CHECK(elements(x / 2) == Elements{0.5, 1, 2});
  CHECK(elements(2 / x) == Elements{2, 1, 0.5});
  STATIC_REQUIRE(std::same_as<decltype(0.5 * x), Vector<float>>);
}

TEST_CASE("A result has a static shape if either operand has") {
  const auto fixed = tensor_of<Shape<2>>({1, 2});
  const auto x = vector_of({10, 20, 30});
  STATIC_REQUIRE(std::same_as<decltype(x + fixed), Tensor<Shape<2>, Tested>>);
  STATIC_REQUIRE(std::same_as<decltype(fixed + x), Tensor<Shape<2>, Tested>>);
  CHECK(elements(x.slice(1, 3) + fixed) == Elements{21, 32});
}

TEST_CASE("Arithmetic refuses unequal dynamic extents, and changes nothing") {
  auto x = tensor_of<Shape<dynamic, 2>>({{1, 2}, {3, 4}});
  const auto one_row = tensor_of<Shape<dynamic, 2>>({{1, 1}});
  CHECK_THROWS_WITH(x + one_row, "operator+ needs equal shapes, but got [2, 2] and [1, 2]");
  CHECK_THROWS_AS(x.slice(0, 0) * x, Error);
  CHECK_THROWS_AS((x / Tensor<Shape<3, 2>, Tested>{}), Error);
  CHECK_THROWS_AS(x -= one_row, Error);
  CHECK(elements(x) == Elements{1, 2, 3, 4});
}

TEST_CASE("Compound assignment works in place, on tensors and views") {
  auto x = tensor_of<Shape<2, 2>>({{1, 2}, {3, 4}});
  const float* memory = x.data();
  (x += 1) *= x;
  CHECK(elements(x) == Elements{4, 9, 16, 25});
  x[1] -= x[0];
  CHECK(elements(x) == Elements{4, 9, 12, 16});
  x /= x[0][0].item();
  CHECK(elements(x) == Elements{1, 2.25, 3, 4});
  CHECK(x.data() == memory);
}

TEST_CASE("Compound assignment touches nothing beside its slice") {
  const Index size = GENERATE(range(Index{0}, lanes_and_tail));
  Vector<> x(lanes_and_tail + 2);
  x.slice(1, 1 + size) += 1;
  Elements expected(lanes_and_tail + 2);
  std::fill_n(expected.begin() + 1, size, 1);
  CHECK(elements(x) == expected);
}

TEST_CASE("Compound assignment reads overlapping operands before it writes") {
  Vector<> x = counting<Shape<100>>();
  x.slice(1, 100) -= x.slice(0, 99);
  CHECK(elements(x.slice(1, 100)) == Elements(99, 1));
}

TEST_CASE("Integer arithmetic wraps around") {
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  constexpr auto least = std::numeric_limits<std::int64_t>::lowest();
  CHECK((vector_of<std::int64_t>({most}) + 1).item() == least);
  CHECK((-vector_of<std::int64_t>({least})).item() == least);
  CHECK((vector_of<std::int32_t>({65'536}) * 65'537).item() == 65'536);
  CHECK(elements(vector_of<std::uint8_t>({0, 200}) - 1) == Elements{255, 199});
}

TEST_CASE("A tensor of integers refuses a number that it cannot hold") {
  auto bytes = vector_of<std::uint8_t>({1});
  CHECK_THROWS_WITH(bytes + 256, Contains("operator+ got 256"));
  CHECK_THROWS_AS(bytes *= -1, Error);
  CHECK_THROWS_AS(fill(bytes, 300), Error);
  CHECK(bytes.item() == 1);
}

TEST_CASE("An operation refuses a static tensor that was moved from") {
  Tensor<Shape<2, 2>, Tested> x;
  [](auto& source) { const auto taken = std::move(source); }(x);
  CHECK_THROWS_WITH(x + 1, "a tensor of shape [2, 2] was used after it was moved from");
  CHECK_THROWS_AS(x += x, Error);
  CHECK_THROWS_AS(sum<0>(x), Error);
  CHECK_THROWS_AS(transpose(x), Error);
  CHECK_THROWS_AS(matmul(x, x), Error);
  CHECK_THROWS_AS(x.to<Cpu>(), Error);
  CHECK_THROWS_AS(x[0][0].item(), Error);
}

TEST_CASE("Denormal numbers are kept, in every thread") {
  const ScopedThreads threads{GENERATE(1, 2)};
  constexpr float least = std::numeric_limits<float>::denorm_min();
  Vector<float> x(many);
  fill(x, least);
  CHECK(std::ranges::count(on_host(x * 2), 2 * least) == many);
}

}  // namespace arithmetic_test
