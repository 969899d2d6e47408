// Provides the arithmetic of the reductions in reductions.hpp, written once for every device.
//
// Each struct is a `Reducer` (backend/reduction.hpp). `start` returns the state for no elements,
// and `take` the state for one. The backend combines states with `merge`, in any order, and
// `finish` turns the last state into the result.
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

// Sums the elements of one array. Given several arrays, it sums their products, as in a dot
// product.
template <concepts::Element T>
struct Sum {
  // Floating-point numbers are summed as doubles. Integers are summed as unsigned numbers, for
  // which C++ defines wrapping around.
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

// Sums one array of `Fixed` numbers. Their raw integers are added exactly in 64 bits, so only the
// final result can saturate.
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

enum class Extremum : std::uint8_t { smallest, largest };

// Finds the smallest or the largest element. A NaN wins in either case, so it propagates.
template <concepts::Element T, Extremum Which>
struct Extreme {
  using State = T;
  using Result = T;

  static constexpr const char* name = Which == Extremum::largest ? "amax" : "amin";

  LAMINA_HOST_DEVICE static bool beats(T a, T b) {
    if constexpr (concepts::Scalar<T>) {
      if (std::isnan(a)) return !std::isnan(b);
    }
    return Which == Extremum::largest ? a > b : a < b;
  }

  LAMINA_HOST_DEVICE State start() const {
    using Limits = std::numeric_limits<T>;
    if constexpr (concepts::Scalar<T>) {
      return Which == Extremum::largest ? -Limits::infinity() : Limits::infinity();
    } else {
      return Which == Extremum::largest ? Limits::lowest() : (Limits::max)();
    }
  }
  LAMINA_HOST_DEVICE State take(Index /*position*/, T x) const { return x; }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return beats(b, a) ? b : a; }
  LAMINA_HOST_DEVICE Result finish(State best, Index /*length*/) const { return best; }
};

// Finds the index of the smallest or the largest element, or of a NaN. The first one wins a tie.
template <concepts::Element T, Extremum Which>
struct ArgExtreme {
  struct State {
    T value;
    Index position;
  };
  using Result = std::int64_t;

  static constexpr const char* name = Which == Extremum::largest ? "argmax" : "argmin";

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
using Amax = Extreme<T, Extremum::largest>;
template <concepts::Element T>
using Amin = Extreme<T, Extremum::smallest>;
template <concepts::Element T>
using Argmax = ArgExtreme<T, Extremum::largest>;
template <concepts::Element T>
using Argmin = ArgExtreme<T, Extremum::smallest>;

// `SelectsElement` accepts a reducer that selects an element, and so fails on an empty input. It
// has a `name` for that error's message.
template <class R>
concept SelectsElement = requires { R::name; };

}  // namespace lamina::inline LAMINA_ISA::detail::ops
