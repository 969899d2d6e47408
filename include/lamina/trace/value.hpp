// Defines `Traced`, the type of the values that a `forward` computes with, and what the public
// functions need to know about their operands at compile time.
//
// A `forward` is compiled twice. The first time, its values have the target `ShapesOnly`. That
// version is never called, and gives the layer's output shapes. A function that finds a mistake in
// it raises the compile error and returns an invalid value, which later functions pass on silently.
// The second time, the values have the model's device and scalar type, and nothing is reported. So
// a mistake gives one error, at the user's own line.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lamina/core/input.hpp"
#include "lamina/core/requirement.hpp"
#include "lamina/trace/tracer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A traced value's target is one of these three. One that depends on no input of its `forward`,
// such as a parameter, has `AnyTarget`.
template <concepts::Device D, concepts::Scalar T>
struct On {
  using Device = D;
  using Scalar = T;
};
struct ShapesOnly {
  using Scalar = float;
};
struct AnyTarget {
  using Scalar = float;
};

// This is the shape of an invalid value. Its extents have many divisors, so that the layers and the
// shapes that a user computes from them cause no further errors.
struct InvalidShape : Shape<5040, 5040, 5040, 5040, 5040, 5040, 5040, 5040, dynamic> {};
template <>
inline constexpr bool is_shape<InvalidShape> = true;

// This is true for the targets whose mistakes are compile errors.
template <class Target>
inline constexpr bool reports_mistakes = !requires { typename Target::Device; };

namespace trace {

template <ElementType Type, concepts::Scalar T>
using ElementFor =
    std::tuple_element_t<static_cast<std::size_t>(Type),
                         std::tuple<bool, std::uint8_t, std::int32_t, std::int64_t, T>>;

template <class E>
inline constexpr ElementType element_type_for = [] {
  if (std::same_as<E, bool>) return ElementType::boolean;
  if (std::same_as<E, std::uint8_t>) return ElementType::u8;
  if (std::same_as<E, std::int32_t>) return ElementType::i32;
  return std::integral<E> ? ElementType::i64 : ElementType::real;
}();

// This is the type of `Traced::shape`.
template <concepts::Shape S>
struct StaticExtents {
  constexpr Index operator[](Index axis) const {
    if (axis < -S::rank || axis >= S::rank) fail("the shape ", S::extents, " has no axis ", axis);
    const Index extent = S::extents[to_size(axis < 0 ? axis + S::rank : axis)];
    // In `sum(x) / x.shape[0]`, `dynamic` would silently count as -1.
    if (extent == dynamic && !std::is_constant_evaluated()) {
      fail("shape[", axis, "] is the batch size or another dynamic extent, which is not a number ",
           "while a function is traced. Use mean, or count with sum<", axis, ">(ones_like(x))");
    }
    return extent;
  }
  static constexpr Index size() { return S::rank; }
};

template <class From, class To>
concept AssignableShape = FitsShape<From, To> && rows_of<From> == rows_of<To>;

// Lets the library reach the handle of a traced value.
struct Handles {
  static Handle of(const auto& value) { return value.handle_; }
  template <class Value>
  static Value make(Handle handle) {
    Value value;
    value.handle_ = handle;
    return value;
  }
};

}  // namespace trace
}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina::inline LAMINA_ISA {

/// A `Traced` is a value inside a `forward` or a `FunctionLoss`. It has no elements. It stands for
/// a tensor of the shape `S` that the model will compute, and the functions that take it record
/// what to compute. Write `auto` for its type, since only its first argument is public. It is cheap
/// to copy, and it throws if it is used after the call of `forward` that made it has returned.
template <concepts::Shape S, detail::ElementType Type = detail::ElementType::real,
          class Target = detail::ShapesOnly>
class Traced {
  static constexpr bool is_checked =
      detail::reports_mistakes<Target> && !std::same_as<S, detail::InvalidShape>;

 public:
  /// The shape includes the batch axis, whose extent is `dynamic`.
  using Shape = S;
  /// The element type is `bool`, an integer type or the model's scalar type.
  using Element = detail::trace::ElementFor<Type, typename Target::Scalar>;
  /// `x.shape[i]` is the extent of an axis, and `x.shape.size()` is the number of axes. Both are
  /// constant expressions. A negative axis counts from the back. The batch's extent is `dynamic`,
  /// as is any other that is known only at run time. Reading such an extent outside a constant
  /// expression throws.
  static constexpr detail::trace::StaticExtents<S> shape{};

  Traced() = default;

  /// A variable can be given another value of the same shape and element type. After axis 0, that
  /// value may have a static extent where the variable has a dynamic one.
  template <class OtherShape, detail::ElementType OtherType, class OtherTarget>
  Traced(const Traced<OtherShape, OtherType, OtherTarget>& other)
      : handle_(detail::trace::Handles::of(other)) {
    constexpr bool same_type =
        (detail::trace::AssignableShape<OtherShape, S> && OtherType == Type) || !is_checked ||
        std::same_as<OtherShape, detail::InvalidShape>;
    static_assert(same_type,
                  "a traced variable keeps its shape and element type; declare a new one");
  }

  /// A traced value has no contents to test or to convert, so these two are compile errors.
  explicit operator bool() const {
    static_assert(!is_checked,
                  "forward cannot branch on a value; use where(condition, a, b) or maximum(a, b)");
    return false;
  }
  operator double() const {
    static_assert(!is_checked,
                  "a traced value is not a number; call Lamina's function, as in sin(x), and not "
                  "the one in std");
    return 0;
  }

 private:
  friend detail::trace::Handles;

  detail::trace::Handle handle_{};
};

namespace detail::trace {

template <class X>
inline constexpr bool is_traced = false;
template <class S, ElementType Type, class Target>
inline constexpr bool is_traced<Traced<S, Type, Target>> = true;

// This is what a function returns after a mistake.
template <class Target>
using Invalid = Traced<InvalidShape, ElementType::real, Target>;

template <class X>
inline constexpr bool is_invalid = false;
template <class Target>
inline constexpr bool is_invalid<Invalid<Target>> = true;

template <class X>
concept Value = is_traced<X>;
template <class X>
concept Number = std::is_arithmetic_v<X>;
// An Array is what a function takes where PyTorch takes a tensor, and an Operand may also be a
// number. A function runs at once if none of its operands is traced.
template <class X>
concept Array = Value<X> || concepts::Tensor<X>;
template <class X>
concept Operand = Array<X> || Number<X>;

template <class... X>
concept AnyTraced = (Value<X> || ...);
template <class... X>
concept AnyArray = (Array<X> || ...);

// `TargetOf<X...>` is the target of the first traced value that has a definite one.
template <class... X>
struct FindTarget : std::type_identity<AnyTarget> {};
template <class First, class... Rest>
struct FindTarget<First, Rest...> : FindTarget<Rest...> {};
template <class S, ElementType Type, class Target, class... Rest>
  requires(!std::same_as<Target, AnyTarget>)
struct FindTarget<Traced<S, Type, Target>, Rest...> : std::type_identity<Target> {};
template <class... X>
using TargetOf = typename FindTarget<X...>::type;

// A Signature is an operand's or a result's shape and element type, as a constant expression.
struct Signature {
  AxisList<Index> shape{};
  ElementType type = ElementType::real;
  // A number has no axes. Its type is `boolean`, `i64` or `real`.
  bool is_number = false;

  constexpr int rank() const { return shape.rank; }
  constexpr bool is_real() const { return type == ElementType::real; }
  constexpr bool is_integer() const { return type != ElementType::boolean && !is_real(); }
  constexpr bool has_axis(int axis) const { return -rank() <= axis && axis < rank(); }
  // Returns an axis that may count from the back as one that counts from the front.
  constexpr int axis(int given) const { return given < 0 ? given + rank() : given; }
  // Returns the extent of an axis, or 1 if there is no such axis. All of a function's requirements
  // are evaluated, so each must be a constant expression for any operand.
  constexpr Index extent(int given) const { return has_axis(given) ? shape[axis(given)] : 1; }
  // Returns whether an axis is the first, and is dynamic. The compiler takes that for the batch.
  constexpr bool is_batch(int given) const { return axis(given) == 0 && extent(given) == dynamic; }
  constexpr int dynamic_axes() const {
    int count = 0;
    for (const Index one : shape) count += int{one == dynamic};
    return count;
  }
};

template <Index... Extents>
constexpr AxisList<Index> extents_in(Shape<Extents...> /*shape*/) {
  if constexpr (sizeof...(Extents) > max_axes) {
    return {};
  } else {
    return AxisList<Index>{std::initializer_list<Index>{Extents...}};
  }
}

template <Operand X>
constexpr Signature make_signature() {
  if constexpr (Number<X>) {
    constexpr bool is_whole = std::integral<X> && !std::same_as<X, bool>;
    return Signature{{}, is_whole ? ElementType::i64 : element_type_for<X>, true};
  } else {
    return Signature{extents_in(typename X::Shape{}), element_type_for<typename X::Element>};
  }
}

template <Operand X>
inline constexpr Signature signature_of = make_signature<X>();

}  // namespace detail::trace
}  // namespace lamina::inline LAMINA_ISA
