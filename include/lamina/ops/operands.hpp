// What the tensor operations accept, and the types that they return.
//
// A `check_` function holds the static assertions of an operation, and returns whether they hold.
// The operation is compiled only if they do, so that a mistake is one error.
#pragma once

#include <concepts>
#include <limits>
#include <type_traits>
#include <utility>

#include "lamina/backend/queue.hpp"
#include "lamina/core/tensor.hpp"

namespace lamina::inline LAMINA_ISA::detail::ops {

template <class N>
concept Number = std::is_arithmetic_v<N> || FixedPoint<N>;

// What may stand beside a tensor.
template <class X>
concept Operand = concepts::Tensor<X> || Number<X>;

// Two tensors, or a tensor and a number in either order.
template <class A, class B>
concept Operands = (concepts::Tensor<A> && Operand<B>) || (Number<A> && concepts::Tensor<B>);

template <concepts::Tensor X>
using ElementOf = typename std::remove_cvref_t<X>::Element;
template <concepts::Tensor X>
using DeviceOf = typename std::remove_cvref_t<X>::Device;

// A tensor like X, but for what is named.
template <concepts::Tensor X, concepts::Shape S = typename X::Shape,
          concepts::Element T = typename X::Element>
using Like = Tensor<S, typename X::Device, T>;

// The tensor that two operands give. If either has a static shape, so has the result.
template <Operand A, Operand B>
struct Combining {
  using Type = Like<A, typename std::conditional_t<A::Shape::is_dynamic, B, A>::Shape>;
};
template <concepts::Tensor A, Number B>
struct Combining<A, B> {
  using Type = Like<A>;
};
template <Number A, concepts::Tensor B>
struct Combining<A, B> {
  using Type = Like<B>;
};
// Clang asks before it checks an operator's constraints, when it adds two Fixed numbers.
template <Number A, Number B>
struct Combining<A, B> {};
template <Operand A, Operand B>
using Combined = typename Combining<A, B>::Type;

// Whether two extents can turn out to be equal.
constexpr bool may_match(Index a, Index b) { return a == b || a == dynamic || b == dynamic; }

// An axis counted from the front, where a negative one counts from the back.
constexpr int from_front(int axis, int rank) { return axis < 0 ? axis + rank : axis; }
constexpr bool has_axis(int axis, int rank) { return -rank <= axis && axis < rank; }

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_same_kind() {
  constexpr bool same_device = std::same_as<DeviceOf<A>, DeviceOf<B>>;
  constexpr bool same_element = std::same_as<ElementOf<A>, ElementOf<B>>;
  static_assert(same_device,
                "the tensors need the same device; copy one with to<Cuda>() or to<Cpu>()");
  static_assert(same_element || !same_device,
                "the tensors need the same element type; convert one with cast<T>");
  return same_device && same_element;
}

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_alike() {
  constexpr bool same_shape = FitsShape<typename A::Shape, typename B::Shape> ||
                              FitsShape<typename B::Shape, typename A::Shape>;
  static_assert(same_shape, "the tensors need equal shapes; nothing broadcasts");
  if constexpr (same_shape) {
    return check_same_kind<A, B>();
  } else {
    return false;
  }
}

template <concepts::Element T>
constexpr bool check_real() {
  constexpr bool real = concepts::Scalar<T>;
  static_assert(real, "this operation needs float or double elements; convert with cast<float>");
  return real;
}

// The same for an operation that fixed-point numbers have too.
template <concepts::Element T>
constexpr bool check_fractional() {
  if constexpr (FixedPoint<T>) {
    return true;
  } else {
    return check_real<T>();
  }
}

template <concepts::Tensor X>
constexpr bool check_writable() {
  constexpr bool writable = std::same_as<decltype(std::declval<X&>().data()), ElementOf<X>*>;
  static_assert(writable, "this operation writes to a tensor that is const");
  return writable;
}

// Throws if the tensor lost the elements of its static shape in a move.
template <concepts::Tensor X>
void require_elements(const X& x) {
  if (!X::Shape::is_dynamic && x.size() == 0) {
    fail("a tensor of shape ", X::Shape::extents, " was used after it was moved from");
  }
}

template <concepts::Tensor X>
Index count_elements(const X& x) {
  require_elements(x);
  return x.size();
}

// The number of elements in each of two tensors. Throws if they differ.
template <concepts::Tensor A, concepts::Tensor B>
Index count_elements(const char* operation, const A& a, const B& b) {
  if (count_elements(a) != count_elements(b)) {
    fail(operation, " needs equal shapes, but got ", a.extents(), " and ", b.extents());
  }
  return a.size();
}

// A new tensor of `count` elements.
template <concepts::Tensor Result>
Result allocate([[maybe_unused]] Index count) {
  if constexpr (Result::Shape::is_dynamic) {
    return Result(count / RowOf<typename Result::Shape>::size);
  } else {
    return Result();
  }
}

// The queue for work that makes elements of T. That on fixed-point numbers stays on the calling
// thread, which counts its overflows.
template <concepts::Device D, concepts::Element T>
Queue<D> queue_for() {
  if constexpr (FixedPoint<T>) {
    return Queue<D>::serial();
  } else {
    return Queue<D>::current();
  }
}

// A number as an element. Throws if that is an integer or a Fixed whose range it is not in.
template <concepts::Element T, Number N>
T as_element(const char* operation, N number) {
  constexpr bool keeps_fraction = !std::integral<T> || std::integral<N>;
  static_assert(keeps_fraction,
                "a tensor of integers needs a whole number; convert it with cast<float>");
  if constexpr (std::integral<T> && std::integral<N>) {
    if (!std::in_range<T>(+number)) {
      fail(operation, " got ", +number, ", which the tensor's element type cannot hold");
    }
  } else if constexpr (FixedPoint<T>) {
    const auto real = static_cast<double>(number);
    if (!(real >= std::numeric_limits<T>::lowest() && real <= (std::numeric_limits<T>::max)())) {
      fail(operation, " got ", real, ", which the tensor's element type cannot hold");
    }
  }
  return static_cast<T>(number);
}

}  // namespace lamina::inline LAMINA_ISA::detail::ops
