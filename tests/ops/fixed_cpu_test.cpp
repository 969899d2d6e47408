#include <cstdint>
#include <limits>
#include <sstream>

#include "lamina/ops/ops.hpp"
#include "support/catch.hpp"
#include "support/elements.hpp"
#include "support/threads.hpp"

namespace ops_fixed_cpu_test {
using namespace lamina;
using namespace support;

using Q = Fixed<8, 4>;
using Row = Tensor<Shape<4>, Cpu, Q>;

TEST_CASE("tensors of Fixed convert, and do arithmetic") {
  const OverflowCounter counter;
  Row x = cast<Q>(Tensor<Shape<4>>{0.53F, -1.5F, 3, 100});
  CHECK(elements(cast<float>(x)) == Elements{0.5, -1.5, 3, 7.9375});
  CHECK(elements(cast<std::int32_t>(x)) == Elements{0, -1, 3, 7});
  CHECK(elements(cast<Fixed<16, 1>>(x)) == Elements{0.5, -1.5, 3, 8});
  CHECK(counter.count() == 1);

  CHECK(x * x == Row{0.25, 2.25, 7.9375, 7.9375});
  CHECK(counter.count() == 3);
  CHECK(elements(x / Q{3}) == Elements{0.1875, -0.5, 1, 2.625});
  CHECK(elements(abs(1 - relu(x))) == Elements{0.5, 1, 2, 6.9375});
  CHECK(elements(clamp(x, -1, 2.5)) == Elements{0.5, -1, 2.5, 2.5});
  CHECK(allclose(x, x - 0.0625, 0, 0.1));
  CHECK_THROWS_WITH(fill(x, 100), "fill got 100, which the tensor's element type cannot hold");

  std::ostringstream out;
  out << transpose(x.reshape<Shape<2, 2>>());
  CHECK(out.str() == "[[ 0.5000,  3.0000],\n [-1.5000,  7.9375]]");
}

TEST_CASE("a plain number beside a tensor of Fixed is neither rounded nor saturated") {
  Row x{-8, -5, 2, 7};
  const OverflowCounter counter;
  CHECK(elements(x / 16) == Elements{-0.5, -0.3125, 0.125, 0.4375});
  CHECK(elements(x * 0.03) == Elements{-0.25, -0.125, 0.0625, 0.1875});
  CHECK(elements(14 / x) == Elements{-1.75, -2.8125, 7, 2});
  CHECK(minimum(x, 100) == x);
  CHECK(counter.count() == 0);
  CHECK(elements(x += 10) == Elements{2, 5, 7.9375, 7.9375});
  CHECK(counter.count() == 2);
}

TEST_CASE("only the result of a reduction or a product of Fixed can overflow") {
  const Row x{7, 7, -8, -5.75};
  const OverflowCounter counter;
  CHECK(sum(x) == 0.25);
  CHECK(mean(x) == 0.0625);
  CHECK(amin(x) == -8);
  CHECK(argmax(x) == 0);
  CHECK(elements(mean<1>(x.reshape<Shape<2, 2>>())) == Elements{7, -6.875});
  CHECK(matmul(x, Row{4, 4, 4, 4}).item() == 1);
  CHECK(counter.count() == 0);
  CHECK(elements(sum<1>(x.reshape<Shape<2, 2>>())) == Elements{7.9375, -8});
  CHECK(mean(x.slice(0, 0)) == 0);
  CHECK(counter.count() == 3);

  const Tensor<Shape<2, 1, 2>, Cpu, Q> a{{{1, 2}}, {{0.0625, 0.0625}}};
  const Tensor<Shape<2, 2, 2>, Cpu, Q> b{{{1, 2}, {3, -1}}, {{0.5, 0.25}, {0.5, 0.25}}};
  CHECK(elements(matmul(a, b)) == Elements{7, 0, 0.0625, 0});
}

TEST_CASE("sums of products of the widest Fixed go beyond 64 bits and back") {
  using Wide = Fixed<32, 31>;
  constexpr Wide most = (std::numeric_limits<Wide>::max)();
  Tensor<Shape<17>, Cpu, Wide> a;
  fill(a, most);
  Tensor<Shape<17>, Cpu, Wide> b = a;
  const OverflowCounter counter;
  CHECK(matmul(a, b).item() == most);
  CHECK(matmul(a, -b).item() == -1);
  CHECK(counter.count() == 2);

  fill(b.slice(8, 16), -most);
  CHECK(matmul(a, b).item() == most * most);
  CHECK(counter.count() == 2);
}

TEST_CASE("every overflow of a large tensor is counted") {
  const ScopedThreads threads{2};
  Batch<Shape<2>> reals(100'000);
  fill(reals, 9);
  const OverflowCounter counter;
  const auto x = cast<Q>(reals);
  CHECK(counter.count() == 200'000);
  CHECK(x + x == x);
  CHECK(counter.count() == 400'000);
  CHECK(sum<1>(x) == matmul(x, x[0]));
  CHECK(counter.count() == 600'000);
}

}  // namespace ops_fixed_cpu_test
