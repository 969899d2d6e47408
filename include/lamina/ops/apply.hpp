// Runs a function of one or two elements over whole operands.
#pragma once

#include <concepts>
#include <functional>

#include "lamina/backend/backend.hpp"
#include "lamina/core/fixed.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA::detail::ops {

// A function that is not defined for integers.
struct Fractional {};
// One that is defined for floats and doubles only.
struct RealOnly {};
// One that has no form on packets, or no exact one.
struct OneAtATime : RealOnly {};

template <class Function>
struct Store {
  Function function;

  template <Lanes V, std::same_as<V>... X>
  LAMINA_HOST_DEVICE void operator()(V& y, X... x) const {
    y = function(x...);
  }
};

template <class Function, concepts::Element T>
struct StoreAt {
  Function function;
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index i) const { y[i] = function(x[i]); }
};

// A function of two arguments, one of which is a given number.
template <class Function, concepts::Element T, bool NumberFirst>
struct WithNumber {
  T number;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return NumberFirst ? Function{}(V(number), x) : Function{}(x, V(number));
  }
};

// The same for fixed-point elements, where only the result is rounded or saturated.
template <class Function, bool NumberFirst>
struct WithPlainNumber {
  double number;

  template <FixedPoint Q>
  Q operator()(Q x) const {
    const auto real = static_cast<double>(x);
    return with_plain_number<Q>(Function{}, NumberFirst ? number : real,
                                NumberFirst ? real : number);
  }
};

template <class Function, concepts::Element T, bool NumberFirst, Number N>
auto with_number(N number) {
  if constexpr (FixedPoint<T>) {
    return WithPlainNumber<Function, NumberFirst>{static_cast<double>(number)};
  } else {
    return WithNumber<Function, T, NumberFirst>{as_element<T>(Function::name, number)};
  }
}

template <class Function, concepts::Element T>
constexpr bool check_defined() {
  if constexpr (std::derived_from<Function, RealOnly>) {
    return check_real<T>();
  } else if constexpr (std::derived_from<Function, Fractional>) {
    return check_fractional<T>();
  } else {
    return true;
  }
}

template <class Function, concepts::Tensor X>
constexpr bool check_updatable() {
  if constexpr (check_writable<X>()) {
    return check_defined<Function, ElementOf<X>>();
  } else {
    return false;
  }
}

// y = function(x...) for each of `count` elements.
template <concepts::Device D, class Function, concepts::Element T, std::same_as<T>... X>
void store(Index count, const Function& function, T* y, const X*... x) {
  if constexpr (std::derived_from<Function, OneAtATime>) {
    for_each_position(Queue<D>::current(), count, StoreAt<Function, T>{function, y, x...});
  } else {
    detail::for_each(queue_for<D, T>(), count, Store<Function>{function}, y, x...);
  }
}

template <class Function, concepts::Tensor X>
Like<X> map(const Function& function, const X& x) {
  auto y = allocate<Like<X>>(count_elements(x));
  if constexpr (check_defined<Function, ElementOf<X>>()) {
    store<DeviceOf<X>>(y.size(), function, y.data(), x.data());
  }
  return y;
}

template <class Function, class A, class B>
  requires Operands<A, B>
Combined<A, B> combine(const A& a, const B& b) {
  using Result = Combined<A, B>;
  using T = ElementOf<Result>;
  if constexpr (!check_defined<Function, T>()) {
    return {};
  } else if constexpr (Number<A>) {
    return ops::map(with_number<Function, T, true>(a), b);
  } else if constexpr (Number<B>) {
    return ops::map(with_number<Function, T, false>(b), a);
  } else {
    auto y = allocate<Result>(count_elements(Function::name, a, b));
    if constexpr (check_alike<A, B>()) {
      store<DeviceOf<A>>(y.size(), Function{}, y.data(), a.data(), b.data());
    }
    return y;
  }
}

// Whether two runs of `count` elements share some but not all of them. Then writing one changes
// elements of the other that are still to be read.
template <concepts::Element T>
bool partly_overlap(const T* a, const T* b, Index count) {
  return a != b && std::less{}(a, b + count) && std::less{}(b, a + count);
}

// x = function(x, other).
template <class Function, concepts::Tensor X, Operand B>
void update(X& x, const B& other) {
  using T = ElementOf<X>;
  using D = DeviceOf<X>;
  if constexpr (!check_updatable<Function, X>()) {
    return;
  } else if constexpr (Number<B>) {
    store<D>(count_elements(x), with_number<Function, T, false>(other), x.data(), x.data());
  } else if constexpr (check_alike<X, B>()) {
    const Index count = count_elements(Function::name, x, other);
    if (partly_overlap(x.data(), other.data(), count)) {
      store<D>(count, Function{}, x.data(), x.data(), Like<B>(other).data());
    } else {
      store<D>(count, Function{}, x.data(), x.data(), other.data());
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::ops
