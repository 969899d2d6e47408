// Compares the reductions, and all the functions along the batch axis, with PyTorch's. A linear
// function is followed by one that is not, so that its second derivative is more than zeros.
#include <cmath>
#include <cstdint>
#include <limits>

#include "trace/operand_layouts.hpp"

namespace traced_reductions_test {

using namespace lamina;
using parity::arranged;
using parity::Picture;

constexpr parity::FunctionChecks at_special_points{.finite_differences = false,
                                                   .empty_batch = false};

struct Reductions {
  static void list(auto& check, auto given) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const auto x = arranged(given);
    check("sum", sum<1>(x));
    check("sum_apart", exp(sum<-1, 1>(x) / 4));
    check("mean", exp(mean<2, 3>(x)));
    check("amax", square(amax<2>(x)));
    check("amax_apart", amax<1, 3>(x));
    check("amin", square(amin<-1, -2>(x)));
    check("var", var<-1>(x));
    check("var_biased", var<1, 2>(x, {.correction = 0}));
    check("logsumexp", logsumexp<3>(x));
    check("logsumexp_apart", logsumexp<1, 3>(x));
    check("argmax", argmax<3>(x));
    check("argmin", argmin<-2>(x));
    check("cumsum", square(cumsum<2>(x)));
    check("normalize", normalize<3>(x));
    check("normalize_1", normalize<2>(x, {.p = 1, .eps = 0.75}));
    check("normalize_3", normalize(x, {.p = 3, .eps = 0.5}));
    check("normalize_inf", normalize<3>(x, {.p = infinity, .eps = 0.25}));
    check("count", sum<1, 2>(x > 0));
    check("running_count", cumsum<-1>(x > 0));
    check("least_integer", amin<1, 2>(cast<std::int32_t>(x > 0) - 3));
    check("first_byte", argmin<3>(cast<std::uint8_t>(x > 0)));
  }
};

TEST_CASE("The reductions match PyTorch") {
  parity::functions_in_each_layout<Reductions>("axis_functions/reductions");
}

TEST_CASE("The reductions match PyTorch at ties, zero vectors, infinities and NaN") {
  parity::functions<Reductions, Picture>("axis_functions/ties", at_special_points);
  parity::functions<Reductions, Picture>("axis_functions/nan", at_special_points);
  parity::functions<Reductions, Picture>("axis_functions/infinities", at_special_points);
}

// A tensor's dynamic axis cannot move, so the tensors get a static batch axis here.
template <class X>
auto with_movable_batch(const X& x) {
  if constexpr (concepts::Tensor<X>) {
    return Tensor<Shape<3, 2, 3, 4>, support::Tested, typename X::Element>(
        x.template reshape<Shape<3, 2, 3, 4>>());
  } else {
    return arranged(x);
  }
}

struct AcrossSamples {
  static void list(auto& check, auto given) {
    const auto x = with_movable_batch(given);
    const auto z = select<1, 0>(select<1, 1>(x));
    const auto similarity = matmul(z, transpose(z));
    check("sum", exp(sum<0>(x)));
    check("mean", exp(mean<0, 2>(x)));
    check("amax", square(amax<0, 1, 2, 3>(x)));
    check("var", var<0>(x));
    check("logsumexp", logsumexp<0, 3>(x));
    check("argmin", argmin<0>(x));
    check("cumsum", exp(cumsum<0>(x)));
    check("normalize", normalize<0>(x));
    check("flip", x * flip<0>(x));
    check("cat", exp(cat<0>(x, flip<1>(x))));
    check("cat_constant", logsumexp<0>(cat<0>(z, unsqueeze<0>(mean<0>(z)))));
    check("stack", exp(flatten<0, 1>(stack<0>(z, -z))));
    check("contrastive", logsumexp<1>(similarity));
    check("triangle", matmul(tril(similarity), z));
    check("covariance", matmul(transpose(z), z));
    check("neighbour", exp(index_select<0>(z, argmin<1>(similarity))));
    check("gather", exp(gather<0>(z, unsqueeze<1>(argmin<1>(similarity)))));
    check("histogram", exp(scatter_add<0>(mean<0>(z), argmax<1>(z), select<1, 0>(z))));
    check("time_major", exp(transpose<0, 1>(cumsum<0>(transpose<0, 1>(x)))));
  }
};

TEST_CASE("The functions along the batch axis match PyTorch") {
  parity::functions_in_each_layout<AcrossSamples>("axis_functions/across_samples",
                                                  {.empty_batch = false});
}

TEST_CASE("A variance is accurate when the elements have a large offset") {
  using Vector = Tensor<Shape<3>, support::Tested>;
  CHECK(var(Vector{9999, 10000, 10001}) == 1);
  CHECK(var(Vector{1e7F, 1e7F + 1, 1e7F + 1}) == Approx(1.0 / 3).epsilon(1e-6));
  CHECK(var(Vector{0.1F, 0.1F, 0.1F}) == 0);
  CHECK(var(Vector{1, 2, 3}, {.correction = 2.5}) == 4);
  CHECK(std::isinf(var(Vector{1, 2, 3}, {.correction = 4})));
  CHECK(logsumexp(Vector{1000, 1000, -1000}) == Approx(1000 + std::log(2.0)).epsilon(1e-7));
}

TEST_CASE("Reductions over no elements give PyTorch's results") {
  const Batch<Shape<2>, support::Tested> empty(0);
  CHECK(std::isnan(var(empty)));
  CHECK(logsumexp(empty) == -std::numeric_limits<float>::infinity());
  CHECK(sum(sum<0, 1>(empty)) == 0);
  CHECK(std::isnan(sum(mean<0, 1>(empty))));
  CHECK(normalize<0>(empty).size() == 0);
  CHECK_THROWS_WITH((amax<0, 1>(empty)), Contains("amax needs at least one element along axis 0"));
}

}  // namespace traced_reductions_test
