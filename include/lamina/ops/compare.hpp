// Defines `==` and `allclose`, which compare two whole tensors and return one `bool`.
#pragma once

#include <cmath>

#include "lamina/backend/backend.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// `All` is a reducer (see backend/reduction.hpp) that finds whether `test` holds for every pair of
// elements.
template <class Test>
struct All {
  // The state is an `int` because compilers do not vectorise loops over `bool`.
  using State = int;
  using Result = bool;

  Test test;

  LAMINA_HOST_DEVICE State start() const { return 1; }
  template <concepts::Element T>
  LAMINA_HOST_DEVICE State take(Index /*position*/, T a, T b) const {
    return test(a, b) ? 1 : 0;
  }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return a & b; }
  LAMINA_HOST_DEVICE Result finish(State all, Index /*length*/) const { return all != 0; }
};

struct Equal {
  template <concepts::Element T>
  LAMINA_HOST_DEVICE bool operator()(T a, T b) const {
    return a == b;
  }
};

struct Close {
  double rtol;
  double atol;

  template <concepts::Element T>
  LAMINA_HOST_DEVICE bool operator()(T a, T b) const {
    const double distance = abs(static_cast<double>(a) - static_cast<double>(b));
    const double allowed = atol + rtol * abs(static_cast<double>(b));
    return a == b || (std::isfinite(distance) && distance <= allowed);
  }
};

template <class Test, concepts::Tensor A, concepts::Tensor B>
bool all_pairs(const char* operation, Test test, const A& a, const B& b) {
  if constexpr (check_alike<A, B>()) {
    using D = DeviceOf<A>;
    return Reduction<D>::whole(Queue<D>::current(), count_elements(operation, a, b),
                               All<Test>{test}, a.data(), b.data());
  } else {
    return false;
  }
}

}  // namespace detail::ops

/// Returns whether all corresponding elements are equal, as `torch.equal` does. A NaN equals
/// nothing. Throws if the shapes differ.
template <concepts::Tensor A, concepts::Tensor B>
bool operator==(const A& a, const B& b) {
  return detail::ops::all_pairs("operator==", detail::ops::Equal{}, a, b);
}

/// Returns whether |a - b| <= atol + rtol * |b| for all corresponding elements. An infinity is
/// close only to itself, and NaN is close to nothing. Throws if the shapes differ, or if a
/// tolerance is negative or NaN.
template <concepts::Tensor A, concepts::Tensor B>
bool allclose(const A& a, const B& b, double rtol = 1e-5, double atol = 1e-8) {
  if (!(rtol >= 0 && atol >= 0)) {
    detail::fail("allclose needs tolerances of 0 or more, but got ", rtol, " and ", atol);
  }
  return detail::ops::all_pairs("allclose", detail::ops::Close{rtol, atol}, a, b);
}

}  // namespace lamina::inline LAMINA_ISA
