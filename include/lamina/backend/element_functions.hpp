// Defines what the kernels of traced code compute for single elements: the steps of a formula, the
// conversions, the reductions and the random numbers. Both devices use these definitions, and the
// CPU runs the generic ones on SIMD vectors.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "lamina/backend/element_program.hpp"
#include "lamina/core/math.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This concept holds for the types in which a program's slots hold values.
template <class V>
concept SlotValue = concepts::Scalar<V> || std::same_as<V, std::int64_t>;

// Returns 1 where the condition holds, and 0 elsewhere.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V truth(auto condition) {
  if constexpr (std::same_as<decltype(condition), bool>) {
    return condition ? V(1) : V(0);
  } else {
    return bitwise_and(std::bit_cast<V>(condition), V(1));
  }
}

// Returns the result of a step that takes one real number. On SIMD vectors, it supports only the
// steps that `Packet` has a function for.
template <ElementOp Op, Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V unary_result(V x) {
  if constexpr (Op == ElementOp::negate) return -x;
  if constexpr (Op == ElementOp::abs) return abs(x);
  if constexpr (Op == ElementOp::sign) return truth<V>(V(0) < x) - truth<V>(x < V(0));
  if constexpr (Op == ElementOp::relu) return maximum(x, V(0));
  if constexpr (Op == ElementOp::floor) return std::floor(x);
  if constexpr (Op == ElementOp::ceil) return std::ceil(x);
  if constexpr (Op == ElementOp::round) return std::rint(x);
  if constexpr (Op == ElementOp::sqrt) return sqrt(x);
  if constexpr (Op == ElementOp::exp) return full_range_exp(x);
  if constexpr (Op == ElementOp::expm1) return expm1(x);
  if constexpr (Op == ElementOp::log) return log(x);
  if constexpr (Op == ElementOp::log1p) return log1p(x);
  if constexpr (Op == ElementOp::sin) return sin(x);
  if constexpr (Op == ElementOp::cos) return cos(x);
  if constexpr (Op == ElementOp::tanh) return tanh(x);
  if constexpr (Op == ElementOp::sigmoid) return sigmoid(x);
  if constexpr (Op == ElementOp::erf) return erf(x);
  if constexpr (Op == ElementOp::erfc) return erfc(x);
}

// Returns the result of a step that takes two real numbers.
template <ElementOp Op, Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V binary_result(V a, V b) {
  if constexpr (Op == ElementOp::add) return a + b;
  if constexpr (Op == ElementOp::subtract) return a - b;
  if constexpr (Op == ElementOp::multiply) return a * b;
  if constexpr (Op == ElementOp::divide) return a / b;
  if constexpr (Op == ElementOp::pow) return pow(a, b);
  if constexpr (Op == ElementOp::maximum) return unless_nan(b, maximum(a, b));
  if constexpr (Op == ElementOp::minimum) return unless_nan(b, minimum(a, b));
  if constexpr (Op == ElementOp::less) return truth<V>(a < b);
  if constexpr (Op == ElementOp::less_equal) return truth<V>(a <= b);
  if constexpr (Op == ElementOp::equal) return truth<V>(equal(a, b));
  if constexpr (Op == ElementOp::not_equal) return truth<V>(!equal(a, b));
}

// Wraps an integer around at the width of an integer type.
LAMINA_HOST_DEVICE constexpr std::int64_t wrapped(ElementType type, std::int64_t x) {
  if (type == ElementType::u8) return static_cast<std::uint8_t>(x);
  return type == ElementType::i32 ? static_cast<std::int32_t>(x) : x;
}

// Returns the result of a step that takes one or two integers, before it is wrapped around. A
// comparison gives 0 or 1.
LAMINA_INLINE LAMINA_HOST_DEVICE std::int64_t integer_result(ElementOp op, std::int64_t a,
                                                             std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  switch (op) {
    case ElementOp::negate:
      return static_cast<std::int64_t>(0 - x);
    case ElementOp::abs:
      return static_cast<std::int64_t>(a < 0 ? 0 - x : x);
    case ElementOp::sign:
      return truth<std::int64_t>(a > 0) - truth<std::int64_t>(a < 0);
    case ElementOp::relu:
      return maximum(a, std::int64_t{0});
    case ElementOp::add:
      return static_cast<std::int64_t>(x + y);
    case ElementOp::subtract:
      return static_cast<std::int64_t>(x - y);
    case ElementOp::multiply:
      return static_cast<std::int64_t>(x * y);
    case ElementOp::divide:
      if (b == -1) return static_cast<std::int64_t>(0 - x);
      return b == 0 ? 0 : a / b;
    case ElementOp::maximum:
      return maximum(a, b);
    case ElementOp::minimum:
      return minimum(a, b);
    case ElementOp::less:
      return truth<std::int64_t>(a < b);
    case ElementOp::less_equal:
      return truth<std::int64_t>(a <= b);
    case ElementOp::equal:
      return truth<std::int64_t>(a == b);
    case ElementOp::not_equal:
      return truth<std::int64_t>(a != b);
    default:
      return a;
  }
}

// Adds a term to a sum, which wraps around if it is an integer.
template <concepts::Element V>
LAMINA_INLINE LAMINA_HOST_DEVICE void add_wrapping(V& sum, V term) {
  if constexpr (std::integral<V>) {
    sum = static_cast<V>(static_cast<std::uint64_t>(sum) + static_cast<std::uint64_t>(term));
  } else {
    sum += term;
  }
}

// Converts a number to `type`, and returns it as a slot holds that type.
template <SlotValue V, SlotValue From>
LAMINA_INLINE LAMINA_HOST_DEVICE V converted(ElementType type, From x) {
  if constexpr (concepts::Scalar<V>) {
    return type == ElementType::boolean ? truth<V>(x != 0) : static_cast<V>(x);
  } else if constexpr (std::integral<From>) {
    return wrapped(type, x);
  } else {
    if (type == ElementType::u8) return saturated<std::uint8_t>(x);
    return type == ElementType::i32 ? saturated<std::int32_t>(x) : saturated<std::int64_t>(x);
  }
}

// Returns the element of an array at `offset`, converted to `type`.
template <SlotValue V>
LAMINA_HOST_DEVICE V load_element(const StridedArray& array, Index offset, ElementType type) {
  const void* data = array.data;
  if (data == nullptr) return converted<V>(type, std::int64_t{offset});
  if (array.type == DType::f32) return converted<V>(type, static_cast<const float*>(data)[offset]);
  if (array.type == DType::f64) return converted<V>(type, static_cast<const double*>(data)[offset]);
  std::int64_t integer = 0;
  if (array.type == DType::i64) integer = static_cast<const std::int64_t*>(data)[offset];
  if (array.type == DType::i32) integer = static_cast<const std::int32_t*>(data)[offset];
  if (array.type == DType::u8) integer = static_cast<const std::uint8_t*>(data)[offset];
  return converted<V>(type, integer);
}

// Stores an integer in an array of the given integer type.
LAMINA_INLINE LAMINA_HOST_DEVICE void store_integer(void* data, Index offset, ElementType type,
                                                    std::int64_t value) {
  if (type == ElementType::i64) {
    static_cast<std::int64_t*>(data)[offset] = value;
  } else if (type == ElementType::i32) {
    static_cast<std::int32_t*>(data)[offset] = static_cast<std::int32_t>(value);
  } else {
    static_cast<std::uint8_t*>(data)[offset] = static_cast<std::uint8_t>(value);
  }
}

// This is the reduction of some elements of a slice. Only `argmax` uses the position. `V` is double
// or a 64-bit integer.
template <SlotValue V>
struct Reduced {
  V value;
  Index position;

  // Returns the reduction of no elements.
  LAMINA_HOST_DEVICE static Reduced start(ReductionOp op) {
    using Limits = std::numeric_limits<V>;
    constexpr V highest = Limits::has_infinity ? Limits::infinity() : (Limits::max)();
    constexpr V lowest = Limits::has_infinity ? -highest : Limits::lowest();
    constexpr Index nowhere = (std::numeric_limits<Index>::max)();
    if (op == ReductionOp::sum) return Reduced{0, nowhere};
    return Reduced{op == ReductionOp::min ? highest : lowest, nowhere};
  }

  LAMINA_INLINE LAMINA_HOST_DEVICE Reduced merge(ReductionOp op, Reduced other) const {
    if (op == ReductionOp::sum) {
      add_wrapping(other.value, value);
      return other;
    }
    const bool is_nan = !equal(value, value);
    const bool other_is_nan = !equal(other.value, other.value);
    const bool tied = value == other.value || (is_nan && other_is_nan);
    const bool beaten = op == ReductionOp::min ? other.value < value : value < other.value;
    const bool loses = tied ? other.position < position : beaten || other_is_nan;
    return loses ? other : *this;
  }

  // Writes the result of a whole slice, in a program whose real numbers have the type `T`.
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE void store(ReductionOp op, void* out, Index slice) const {
    using Result = std::conditional_t<std::integral<V>, V, T>;
    if (op == ReductionOp::argmax) {
      static_cast<std::int64_t*>(out)[slice] = position;
    } else {
      static_cast<Result*>(out)[slice] = static_cast<Result>(value);
    }
  }
};

// Maps 32 random bits to a number in [0, 1). A float takes only as many as it can hold.
template <concepts::Scalar T>
LAMINA_INLINE LAMINA_HOST_DEVICE T uniform_number(std::uint32_t bits) {
  if constexpr (std::same_as<T, float>) {
    return static_cast<float>(static_cast<std::int32_t>(bits >> 8U)) * 0x1p-24F;
  } else {
    return bits * 0x1p-32;
  }
}

// Turns two uniform numbers in [0, 1) into two normal ones, by the Box-Muller transform.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE void make_normal(V& u, V& v) {
  const V radius = sqrt(V(-2) * log(V(1) - u));
  const V angle = in_lanes<V>(2 * std::numbers::pi) * v;
  u = radius * cos(angle);
  v = radius * sin(angle);
}

}  // namespace lamina::inline LAMINA_ISA::detail
