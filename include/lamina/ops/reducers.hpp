// The maths of the reductions, as a Reducer for each.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lamina/core/fixed.hpp"
#include "lamina/core/math.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail::ops {

// The sum of one array's elements, or of the products of several arrays' elements.
template <concepts::Element T>
struct Sum {
  // Unsigned, so that a sum of integers may wrap around.
  using State = std::conditional_t<concepts::Scalar<T>, double, std::uint64_t>;
  using Result = std::conditional_t<concepts::Scalar<T>, T, std::int64_t>;

  LAMINA_HOST_DEVICE State start() const { return 0; }
  template <std::same_as<T>... Factors>
  LAMINA_HOST_DEVICE State take(Index /*position*/, Factors... factors) const {
    return (static_cast<State>(factors) * ...);
  }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return a + b; }
  LAMINA_HOST_DEVICE Result finish(State total, Index /*length*/) const {
    return static_cast<Result>(total);
  }
};

template <concepts::Element T>
struct Mean : Sum<T> {
  using typename Sum<T>::State;
  using typename Sum<T>::Result;

  LAMINA_HOST_DEVICE Result finish(State total, Index length) const {
    return static_cast<Result>(total / static_cast<State>(length));
  }
};

// Of one array. It is exact until the end, so only the result can overflow.
template <concepts::Element T>
  requires FixedPoint<T>
struct Sum<T> {
  using State = std::int64_t;
  using Result = T;

  State start() const { return 0; }
  State take(Index /*position*/, T x) const { return x.raw(); }
  State merge(State a, State b) const { return a + b; }
  Result finish(State total, Index /*length*/) const { return T::from_raw(total); }
};

template <concepts::Element T>
  requires FixedPoint<T>
struct Mean<T> : Sum<T> {
  T finish(std::int64_t total, Index length) const {
    return length == 0 ? T{} / T{} : T::from_raw(rounded_quotient(total, length));
  }
};

enum class End : std::uint8_t { least, greatest };

// The least or the greatest element. NaN goes beyond every number, at either end.
template <concepts::Element T, End Which>
struct Extreme {
  using State = T;
  using Result = T;

  static constexpr const char* name = Which == End::greatest ? "amax" : "amin";

  LAMINA_HOST_DEVICE static bool beats(T a, T b) {
    if constexpr (concepts::Scalar<T>) {
      if (std::isnan(a)) return !std::isnan(b);
    }
    return Which == End::greatest ? a > b : a < b;
  }

  LAMINA_HOST_DEVICE State start() const {
    using Limits = std::numeric_limits<T>;
    if constexpr (concepts::Scalar<T>) {
      return Which == End::greatest ? -Limits::infinity() : Limits::infinity();
    } else {
      return Which == End::greatest ? Limits::lowest() : (Limits::max)();
    }
  }
  LAMINA_HOST_DEVICE State take(Index /*position*/, T x) const { return x; }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return beats(b, a) ? b : a; }
  LAMINA_HOST_DEVICE Result finish(State best, Index /*length*/) const { return best; }
};

// The first position of that element.
template <concepts::Element T, End Which>
struct WhereExtreme {
  struct State {
    T value;
    Index position;
  };
  using Result = std::int64_t;

  static constexpr const char* name = Which == End::greatest ? "argmax" : "argmin";

  LAMINA_HOST_DEVICE State start() const {
    return {Extreme<T, Which>{}.start(), (std::numeric_limits<Index>::max)()};
  }
  LAMINA_HOST_DEVICE State take(Index position, T x) const { return {x, position}; }
  LAMINA_HOST_DEVICE State merge(State a, State b) const {
    if (Extreme<T, Which>::beats(a.value, b.value)) return a;
    if (Extreme<T, Which>::beats(b.value, a.value)) return b;
    return a.position < b.position ? a : b;
  }
  LAMINA_HOST_DEVICE Result finish(State best, Index /*length*/) const { return best.position; }
};

template <concepts::Element T>
using Greatest = Extreme<T, End::greatest>;
template <concepts::Element T>
using Least = Extreme<T, End::least>;
template <concepts::Element T>
using WhereGreatest = WhereExtreme<T, End::greatest>;
template <concepts::Element T>
using WhereLeast = WhereExtreme<T, End::least>;

// A reducer that picks an element. It has a name for the error when there is none to pick.
template <class R>
concept Picking = requires { R::name; };

}  // namespace lamina::inline LAMINA_ISA::detail::ops
