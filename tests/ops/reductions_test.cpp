#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "support/operands.hpp"

namespace reductions_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

TEMPLATE_TEST_CASE("Reductions of a whole tensor give a number", "", float, double) {
  const auto x = tensor_of<Shape<2, 3>, TestType>({{3, -1, 4}, {9, -5, 2}});
  STATIC_REQUIRE(std::same_as<decltype(sum(x)), TestType>);
  CHECK(sum(x) == 12);
  CHECK(mean(x) == 2);
  CHECK(amax(x) == 9);
  CHECK(amin(x) == -5);
  CHECK(argmax(x) == 3);
  CHECK(argmin(x) == 4);
}

TEMPLATE_TEST_CASE("Reductions along an axis remove it", "", float, double) {
  const auto x = tensor_of<Shape<dynamic, 3>, TestType>({{3, -1, 4}, {9, -5, 2}});
  STATIC_REQUIRE(std::same_as<decltype(sum<0>(x)), Tensor<Shape<3>, Tested, TestType>>);
  STATIC_REQUIRE(std::same_as<decltype(argmax<1>(x)), Integers>);
  CHECK(elements(sum<0>(x)) == Elements{12, -6, 6});
  CHECK(elements(mean<-1>(x)) == Elements{2, 2});
  CHECK(elements(amax<0>(x)) == Elements{9, -1, 4});
  CHECK(elements(amin<1>(x)) == Elements{-1, -5});
  CHECK(elements(argmax<1>(x)) == Elements{2, 0});
  CHECK(elements(argmin<-2>(x)) == Elements{0, 1, 1});
  CHECK(sum<0>(x[1]).item() == 6);
}

TEST_CASE("Reductions along a middle axis match plain loops, on any number of threads") {
  constexpr Index length = 131;
  constexpr Index inner = 19;
  const ScopedThreads threads{GENERATE(1, 2, 3)};
  Batch<Shape<length, inner>, Cpu, double> x(GENERATE(1, 23));
  fill_uniform(x, Seed{1}, -8, 8);
  for (double& value : x) value = std::round(value);  // for exact sums, and for ties

  Batch<Shape<inner>, Cpu, double> sums(x.extent(0));
  Batch<Shape<inner>, Cpu, std::int64_t> firsts(x.extent(0));
  for (Index i = 0; i < x.extent(0); ++i) {
    for (Index j = 0; j < length; ++j) {
      for (Index k = 0; k < inner; ++k) {
        sums(i, k) += x(i, j, k);
        if (x(i, j, k) > x(i, firsts(i, k), k)) firsts(i, k) = j;
      }
    }
  }
  CHECK(on_host(sum<1>(x.to<Tested>())) == sums);
  CHECK(on_host(argmax<1>(x.to<Tested>())) == firsts);
}

TEST_CASE("A reduction sees every element of a line of any length") {
  const Index size = GENERATE(1, 64, 65, 1023, 1025, 4099);
  const auto x = uniform(size, -2, -1);
  CHECK(sum(Vector<>(size) + 1) == static_cast<float>(size));
  const auto host = on_host(x);
  CHECK(amax(x) == *std::max_element(host.begin(), host.end()));
  CHECK(argmin(x) == std::min_element(host.begin(), host.end()) - host.begin());
}

TEST_CASE("A long sum of floats is rounded once") {
  Batch<Shape<2>, Tested> x(1 << 19);
  fill(x, 0.1F);
  CHECK(mean(x) == 0.1F);
  CHECK(elements(mean<0>(x)) == Elements{0.1F, 0.1F});
  CHECK(sum(vector_of({1e8, 1, -1e8})) == 1);
}

TEST_CASE("A sum of integers has 64 bits") {
  CHECK(sum(vector_of<std::uint8_t>({255, 255})) == 510);
  CHECK(sum(vector_of<std::int32_t>({-2'000'000'000, -2'000'000'000})) == -4'000'000'000);
  CHECK(amax(vector_of<std::int64_t>({-7, -3})) == -3);
  CHECK(argmin(vector_of<std::uint8_t>({255, 255})) == 0);
}

TEST_CASE("argmax and argmin give the first of equal elements") {
  const Index size = GENERATE(Index{3000}, many);
  Vector<> x(size);
  for (const Index position : {size - 1, Index{33}, Index{18}}) fill(x[position], 1);
  CHECK(argmax(x) == 18);
  CHECK(argmin(-x) == 18);
  fill(x, -infinity<float>);
  CHECK(argmax(x) == 0);
  CHECK(amax(x) == -infinity<float>);
}

TEMPLATE_TEST_CASE("A NaN anywhere in a line wins a reduction", "", float, double) {
  const Index position = GENERATE(0, 1, 15, 16, 79, 80, 81);
  auto x = uniform<TestType>(83, -1, 1);
  fill(x[40], infinity<TestType>);
  fill(x[position], not_a_number<TestType>);
  fill(x[82], not_a_number<TestType>);
  CHECK(std::isnan(sum(x)));
  CHECK(std::isnan(amax(x.slice(0, 82))));
  CHECK(std::isnan(amin(x.slice(0, 82))));
  CHECK(argmax(x) == position);
  CHECK(argmin(x) == position);

  const auto pairs = x.slice(0, 82).template reshape<Shape<dynamic, 2>>();
  CHECK(argmax<0>(pairs)[position % 2].item() == position / 2);
  CHECK(!std::isnan(amax<0>(pairs)[1 - position % 2].item()));
}

TEST_CASE("With no rows a sum is 0, a mean is NaN, and there is nothing to pick") {
  const Batch<Shape<3>, Tested> none;
  CHECK(sum(none) == 0);
  CHECK(std::isnan(mean(none)));
  CHECK(elements(sum<0>(none)) == Elements{0, 0, 0});
  CHECK(std::isnan(mean<0>(none)[2].item()));
  CHECK(argmax<1>(none).size() == 0);
  CHECK_THROWS_WITH(amax(none), "amax needs at least one element, but the shape is [0, 3]");
  CHECK_THROWS_WITH(argmin<0>(none), Contains("argmin needs at least one element along axis 0"));
}

}  // namespace reductions_test
