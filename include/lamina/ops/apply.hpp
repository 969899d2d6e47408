// Provides the machinery behind the elementwise tensor operations in arithmetic.hpp and math.hpp.
//
// Each operation is a small function object that computes one element, or one SIMD vector of
// elements, on either device. `map` applies it to one tensor, `combine` to two operands, and
// `update` in place. A function object says which element types it supports by deriving from one of
// the tags below. Without a tag, it supports all but `bool`.
#pragma once

#include <concepts>
#include <functional>

#include "lamina/backend/backend.hpp"
#include "lamina/core/fixed.hpp"
#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA::detail::ops {

// Tags a function that supports floating-point and `Fixed` elements, but not integers.
struct NoIntegers {};
// Tags a function that supports only `float` and `double` elements.
struct RealOnly {};
// Tags a unary `RealOnly` function that must run on one element at a time, because it has no SIMD
// version or that version is not accurate enough.
struct NoSimd : RealOnly {};

// Adapts a function that returns its result to the backend's `for_each`, which passes the output by
// reference.
template <class Function>
struct Store {
  Function function;

  template <Lanes V, std::same_as<V>... X>
  LAMINA_HOST_DEVICE void operator()(V& y, X... x) const {
    y = function(x...);
  }
};

// Adapts a unary function to the backend's `for_each_position`, which passes an index and uses no
// SIMD vectors.
template <class Function, concepts::Element T>
struct StoreAt {
  Function function;
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index i) const { y[i] = function(x[i]); }
};

// Turns a binary function into a unary one, by fixing its first or its second argument to `number`.
template <class Function, concepts::Element T, bool NumberFirst>
struct WithNumber {
  T number;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return NumberFirst ? Function{}(V(number), x) : Function{}(x, V(number));
  }
};

// Does what `WithNumber` does, for `Fixed` elements. The number stays a double, so that only the
// result is rounded and saturated.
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

// Asserts that `Function` supports elements of type `T`.
template <class Function, concepts::Element T>
constexpr bool check_defined() {
  if constexpr (std::derived_from<Function, RealOnly>) {
    return check_real<T>();
  } else if constexpr (std::derived_from<Function, NoIntegers>) {
    return check_fractional<T>();
  } else {
    constexpr bool numeric = !std::same_as<T, bool>;
    static_assert(numeric, "this function does not take booleans; convert with cast<float>");
    return numeric;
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

// Computes y[i] = function(x[i]...) for each of `count` elements.
template <concepts::Device D, class Function, concepts::Element T, std::same_as<T>... X>
void store(Index count, const Function& function, T* y, const X*... x) {
  if constexpr (std::derived_from<Function, NoSimd>) {
    for_each_position(Queue<D>::current(), count, StoreAt<Function, T>{function, y, x...});
  } else {
    detail::for_each(queue_for<D, T>(), count, Store<Function>{function}, y, x...);
  }
}

// Returns a new tensor with `function` applied to each element of `x`.
template <class Function, concepts::Tensor X>
Like<X> map(const Function& function, const X& x) {
  auto y = allocate_like<Like<X>>(x);
  if constexpr (check_defined<Function, ElementOf<X>>()) {
    store<DeviceOf<X>>(y.size(), function, y.data(), x.data());
  }
  return y;
}

// Returns a new tensor with `Function` applied to each pair of elements. Either operand may be a
// number. Throws if two tensors' shapes differ.
template <class Function, Operand A, Operand B>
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
    const Index count = count_elements(Function::name, a, b);
    auto y = allocate_like<Result>(a);
    if constexpr (check_alike<A, B>()) {
      store<DeviceOf<A>>(count, Function{}, y.data(), a.data(), b.data());
    }
    return y;
  }
}

// Returns whether two arrays of `count` elements overlap without being the same array. Writing to
// one would then change elements of the other that have not been read yet.
template <concepts::Element T>
bool partly_overlap(const T* a, const T* b, Index count) {
  return a != b && std::less{}(a, b + count) && std::less{}(b, a + count);
}

// Computes x = Function(x, other) in place. If `other` partly overlaps `x`, it is copied first.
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
