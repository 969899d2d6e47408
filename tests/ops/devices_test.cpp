#include <concepts>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/operands.hpp"

#if defined(LAMINA_WITH_CUDA)
#include <thrust/reduce.h>
#include <thrust/sort.h>
#endif
#if defined(LAMINA_CUDA_EMULATED)
#include "support/cuda/emulator.hpp"
#endif

namespace devices_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

TEMPLATE_TEST_CASE("to makes an independent copy, there and back", "", float, double, std::int64_t,
                   std::int32_t, std::uint8_t) {
  Batch<Shape<2>, Cpu, TestType> host{{1, 2}, {3, 4}, {5, 6}};
  auto there = host.template to<Tested>();
  STATIC_REQUIRE(std::same_as<decltype(there), Batch<Shape<2>, Tested, TestType>>);
  host(0, 0) = 9;
  const auto back = there.template to<Cpu>();
  const auto beside = there.template to<Tested>();
  there *= 2;
  CHECK(elements(host) == Elements{9, 2, 3, 4, 5, 6});
  CHECK(elements(back) == Elements{1, 2, 3, 4, 5, 6});
  CHECK(elements(beside) == Elements{1, 2, 3, 4, 5, 6});
  CHECK(elements(there) == Elements{2, 4, 6, 8, 10, 12});
}

TEST_CASE("to takes views, a single element and no elements") {
  const auto x = counting<Shape<3, 2>>();
  const Batch<Shape<2>> rows = x.slice(1, 3).to<Cpu>();
  CHECK(elements(rows[1].to<Tested>()) == Elements{4, 5});
  CHECK(x[2][1].to<Cpu>()() == 5);
  CHECK(x.slice(1, 1).to<Cpu>().to<Tested>().extent(0) == 0);
}

TEST_CASE("A tensor starts as zeros and copies deeply on any device") {
  Vector<> x(3);
  Vector<> y = x;
  x += 1;
  CHECK(elements(y) == Elements{0, 0, 0});
  y = x.slice(0, 2);
  x += 1;
  CHECK(elements(y) == Elements{1, 1});
  y = x;
  x = Vector<>{};
  CHECK(elements(y) == Elements{2, 2, 2});
}

TEST_CASE("item reads the result of the work before it") {
  auto x = vector_of({1, 2});
  x *= 3;
  CHECK(x[1].item() == 6);
  CHECK_THROWS_WITH(x.item(), "item needs one element, but the shape is [2]");
}

#if defined(LAMINA_WITH_CUDA)

// Each pair of an operation and an element type is a kernel of its own.
TEMPLATE_TEST_CASE("Every operation on integers gives the host's results", "", std::int64_t,
                   std::int32_t, std::uint8_t) {
  const auto results = [](const auto& x) {
    const auto y = transpose(x);
    return std::vector<Elements>{elements(abs(-(x + y) * (3 - x))),
                                 elements(clamp(relu(minimum(x, y)) + maximum(x, 9), 12, 90)),
                                 elements(cast<TestType>(cast<double>(x) / 2)),
                                 elements(sum<0>(x) + argmax<0>(x) * 3 + argmin<1>(x)),
                                 elements(amax<1>(x) - amin<0>(x)),
                                 Elements{x == y ? 1.0 : 0.0, allclose(x, y, 0, 200) ? 1.0 : 0.0}};
  };
  const Tensor<Shape<3, 3>, Cpu, TestType> host{{7, 200, 0}, {31, 5, 255}, {90, 90, 1}};
  CHECK(results(host.template to<Tested>()) == results(host));
}

TEST_CASE("Thrust works on a tensor's iterators, in order with the operations around it") {
  auto x = vector_of({3, 1, 4, 2, 0});
  STATIC_REQUIRE(std::same_as<decltype(x.begin()), thrust::device_ptr<float>>);
  STATIC_REQUIRE(std::same_as<decltype(std::as_const(x).end()), thrust::device_ptr<const float>>);
  x *= 10;
  {
#if defined(LAMINA_CUDA_EMULATED)
    const emulator::HostAccess access;
#endif
    const auto most = x.slice(0, 4);
    thrust::sort(most.begin(), most.end());
    CHECK(thrust::reduce(std::as_const(x).begin(), std::as_const(x).end()) == 100);
  }
  CHECK(elements(x + 1) == Elements{11, 21, 31, 41, 1});
}

#endif

}  // namespace devices_test
