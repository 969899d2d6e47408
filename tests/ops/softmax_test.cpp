#include <algorithm>
#include <cmath>
#include <limits>

#include "support/operands.hpp"

namespace ops_softmax_test {
using namespace lamina;
using namespace support;
using namespace support::operands;

// Compares with plain loops in double. The elements of a line are `stride` apart.
template <int Axis, class X>
void check_along(const X& input, Index stride) {
  using Limits = std::numeric_limits<typename X::Element>;
  const auto x = on_host(input);
  const auto y = on_host(softmax<Axis>(input));
  const auto log_y = on_host(log_softmax<Axis>(input));
  const Index length = x.extent(Axis < 0 ? Axis + X::Shape::rank : Axis);
  Index wrong = 0;
  for (Index at = 0; at < x.size(); ++at) {
    const auto* line = x.data() + (at - at / stride % length * stride);
    double highest = line[0];
    for (Index i = 0; i < length; ++i) highest = (std::max)(highest, double{line[i * stride]});
    double total = 0;
    for (Index i = 0; i < length; ++i) total += std::exp(double{line[i * stride]} - highest);
    const double exact = double{x.data()[at]} - highest - std::log(total);
    // A rounding in the exponent is a relative error of the power.
    const double allowed = 8 * double{Limits::epsilon()} * (1 - exact);
    const double error = std::abs(double{y.data()[at]} - std::exp(exact));
    const bool close = std::abs(double{log_y.data()[at]} - exact) <= allowed &&
                       error <= allowed * std::exp(exact) + double{Limits::min()};
    if (!close) ++wrong;
  }
  CAPTURE(Axis);
  CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("softmax and log_softmax match plain loops along each axis", "", float, double) {
  const double centre = GENERATE(0.0, 1e4, -1e6);
  const double reach = GENERATE(1.0, 20.0, 1000.0);
  Batch<Shape<3, lanes_and_tail>, Tested, TestType> x(4);
  fill_uniform(x, Seed{1}, centre - reach, centre + reach);
  check_along<0>(x, 3 * lanes_and_tail);
  check_along<1>(x, lanes_and_tail);
  check_along<-1>(x, 1);
}

TEMPLATE_TEST_CASE("softmax takes the largest values and minus infinity", "", float, double) {
  constexpr TestType huge = std::numeric_limits<TestType>::max();
  constexpr TestType never = -infinity<TestType>;
  const auto x = tensor_of<Shape<2, 3>, TestType>({{huge, never, huge}, {never, -huge, never}});
  CHECK(elements(softmax<1>(x)) == Elements{0.5, 0, 0.5, 0, 1, 0});
  CHECK(elements(softmax<0>(x)) == Elements{1, 0, 1, 0, 1, 0});
  CHECK(elements(log_softmax<1>(x)[1]) == Elements{never, 0, never});
  CHECK(elements(log_softmax<0>(x)) == Elements{0, never, 0, never, 0, never});
}

TEMPLATE_TEST_CASE("A line with no softmax is NaN, and spoils no other", "", float, double) {
  for (const TestType odd : {not_a_number<TestType>, infinity<TestType>, -infinity<TestType>}) {
    CAPTURE(odd);
    const auto x = tensor_of<Shape<2, 2>, TestType>({{-infinity<TestType>, odd}, {3, 3}});
    for (const auto& y : {on_host(softmax<1>(x)), on_host(transpose(softmax<0>(transpose(x))))}) {
      CHECK((std::isnan(y(0, 0)) && std::isnan(y(0, 1))));
      CHECK(elements(y[1]) == Elements{0.5, 0.5});
    }
  }
}

TEST_CASE("The softmax of no rows has no rows") {
  const Batch<Shape<3, lanes_and_tail>, Tested> none(0);
  CHECK(softmax<0>(none).size() == 0);
  CHECK(log_softmax<1>(none).size() == 0);
}

}  // namespace ops_softmax_test
