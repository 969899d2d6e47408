// Defines the concepts, result types and argument checks that the tensor operations in this folder
// share.
//
// Each `check_` function holds static assertions, and also returns whether they passed. An
// operation compiles its body under `if constexpr (check_...())`, so that a user's mistake gives
// one compile error and no others follow from it.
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

// `Operand` accepts the other operand of a binary operation on a tensor: a tensor or a number.
template <class X>
concept Operand = concepts::Tensor<X> || Number<X>;

// Returns whether two extents, either of which may be `dynamic`, can be equal at run time.
constexpr bool may_match(Index a, Index b) { return a == b || a == dynamic || b == dynamic; }

// `ShapePair` compares two shapes axis by axis. `Common` is the shape of a tensor that has both.
template <class A, class B>
struct ShapePair {
  static constexpr bool may_be_equal = false;
  static constexpr bool first_stretches = false;
  using Common = A;
};
template <Index... A, Index... B>
  requires(sizeof...(A) == sizeof...(B))
struct ShapePair<Shape<A...>, Shape<B...>> {
  static constexpr bool may_be_equal = (may_match(A, B) && ...);
  static constexpr bool first_stretches = ((A == 1 && B == dynamic) || ...);
  using Common = Shape<(A == dynamic ? B : A)...>;
};

// Holds if the tensor `One` has an extent of 1 where `Many` has a dynamic one.
template <class One, class Many>
concept StretchesTo = ShapePair<typename One::Shape, typename Many::Shape>::first_stretches &&
                      !FixedPoint<typename One::Element>;

template <class A, class B>
concept DifferInShape = !ShapePair<typename A::Shape, typename B::Shape>::may_be_equal;

// Holds if integers must be promoted to the other element type.
template <class T, class U>
concept Promotes = !std::same_as<T, U> && std::is_arithmetic_v<T> && std::is_arithmetic_v<U> &&
                   (std::integral<T> || std::integral<U>);

// Holds for two tensors that must be broadcast or promoted to be combined. The functions of
// trace/functions/ take those. The ones in this folder are cheaper to compile and to call.
template <class A, class B>
concept Unlike = concepts::Tensor<A> && concepts::Tensor<B> &&
                 (DifferInShape<A, B> || StretchesTo<A, B> || StretchesTo<B, A> ||
                  Promotes<typename A::Element, typename B::Element>);

// The arithmetic of booleans has rules of its own, so trace/functions/ takes those too.
template <class X>
concept Booleans = concepts::Tensor<X> && std::same_as<typename X::Element, bool>;

// `Operands` accepts the operands of a binary operation: two tensors of one shape and element type,
// or a tensor and a number in either order.
template <class A, class B>
concept Operands =
    ((concepts::Tensor<A> && Operand<B> && !Unlike<A, B>) || (Number<A> && concepts::Tensor<B>)) &&
    !Booleans<A> && !Booleans<B>;

// `Updates` accepts the right operand of a compound assignment to `X` that needs no broadcasting.
template <class B, class X>
concept Updates =
    Operands<std::remove_cvref_t<X>, B> ||
    (concepts::Tensor<B> && StretchesTo<std::remove_cvref_t<X>, B> &&
     !StretchesTo<B, std::remove_cvref_t<X>> && !DifferInShape<std::remove_cvref_t<X>, B>);

template <concepts::Tensor X>
using ElementOf = typename std::remove_cvref_t<X>::Element;
template <concepts::Tensor X>
using DeviceOf = typename std::remove_cvref_t<X>::Device;

// `Like<X>` is a `Tensor` on the same device as `X`. Its shape and element type default to those of
// `X`.
template <concepts::Tensor X, concepts::Shape S = typename X::Shape,
          concepts::Element T = typename X::Element>
using Like = Tensor<S, typename X::Device, T>;

// `Combined<A, B>` is the tensor that a binary operation returns. Each of its extents is static if
// either operand's is.
template <Operand A, Operand B>
struct BinaryResult {
  using Type = Like<A, typename ShapePair<typename A::Shape, typename B::Shape>::Common>;
};
template <concepts::Tensor A, Number B>
struct BinaryResult<A, B> {
  using Type = Like<A>;
};
template <Number A, concepts::Tensor B>
struct BinaryResult<A, B> {
  using Type = Like<B>;
};
// When two `Fixed` numbers are added, Clang forms the return type of the tensors' operator before
// it checks that operator's constraints. This empty case makes it discard the overload quietly.
template <Number A, Number B>
struct BinaryResult<A, B> {};
template <Operand A, Operand B>
using Combined = typename BinaryResult<A, B>::Type;

// Converts a negative axis, which counts from the back, to one that counts from the front.
constexpr int from_front(int axis, int rank) { return axis < 0 ? axis + rank : axis; }
constexpr bool has_axis(int axis, int rank) { return -rank <= axis && axis < rank; }

// Asserts that two tensors have the same device and element type.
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

// Asserts that two tensors have the same device and element type, and that their shapes can be
// equal.
template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_alike() {
  constexpr bool same_shape = !DifferInShape<A, B>;
  static_assert(same_shape, "the tensors need equal shapes; this function does not broadcast");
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

// Asserts that `T` is a floating-point type or a `Fixed`.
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

// Throws if `x` lacks the rows that its shape declares, which means that it was moved from.
template <concepts::Tensor X>
void require_elements(const X& x) {
  using S = typename X::Shape;
  if (rows_of<S> != dynamic && (S::is_dynamic ? x.extent(0) : x.size()) == 0) {
    fail("a tensor of shape ", S::extents, " was used after it was moved from");
  }
}

template <concepts::Tensor X>
Index count_elements(const X& x) {
  require_elements(x);
  return x.size();
}

// Returns the number of elements that `a` and `b` each have. Throws if their extents differ.
template <concepts::Tensor A, concepts::Tensor B>
Index count_elements(const char* operation, const A& a, const B& b) {
  bool equal = count_elements(a) == count_elements(b);
  if constexpr ((HasDynamicRows<typename A::Shape> || HasDynamicRows<typename B::Shape>) &&
                !DifferInShape<A, B>) {
    equal = a.extents() == b.extents();
  }
  if (!equal) fail(operation, " needs equal shapes, but got ", a.extents(), " and ", b.extents());
  return a.size();
}

// Returns a tensor of zeros with the extents of `x`.
template <concepts::Tensor Result, concepts::Tensor X>
Result allocate_like(const X& x) {
  require_elements(x);
  if constexpr (Result::Shape::is_dynamic) {
    return Result(x.extents());
  } else {
    return Result();
  }
}

// Returns the queue on which to run an operation whose results have type `T`. Fixed-point work
// stays on the calling thread, because overflows are counted for each thread.
template <concepts::Device D, concepts::Element T>
Queue<D> queue_for() {
  if constexpr (FixedPoint<T>) {
    return Queue<D>::serial();
  } else {
    return Queue<D>::current();
  }
}

// Converts a number to the element type `T`. Throws if `T` is an integer or a `Fixed`, and the
// number is out of its range.
template <concepts::Element T, Number N>
T as_element(const char* operation, N number) {
  constexpr bool keeps_fraction = !std::integral<T> || std::integral<N>;
  static_assert(keeps_fraction,
                "a tensor of integers needs a whole number; convert it with cast<float>");
  if constexpr (std::integral<T> && std::integral<N>) {
    if (std::cmp_less(+number, +(std::numeric_limits<T>::min)()) ||
        std::cmp_greater(+number, +(std::numeric_limits<T>::max)())) {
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
