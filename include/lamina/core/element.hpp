// Defines the types that a tensor can hold, as concepts and as the run-time tag `DType`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA {

template <int WordBits, int FractionBits>
class Fixed;

namespace detail {

template <class T>
inline constexpr bool is_fixed = false;
template <int WordBits, int FractionBits>
inline constexpr bool is_fixed<Fixed<WordBits, FractionBits>> = true;

template <class T>
concept FixedPoint = is_fixed<T>;

}  // namespace detail

namespace concepts {

/// `Scalar` accepts a floating-point type in which Lamina computes: `float` or `double`.
template <class T>
concept Scalar = std::same_as<T, float> || std::same_as<T, double>;

/// `Element` accepts a type that a tensor can hold: a `Scalar`, one of three integer types, `bool`,
/// or a `Fixed`.
template <class T>
concept Element = Scalar<T> || std::same_as<T, std::int64_t> || std::same_as<T, std::int32_t> ||
                  std::same_as<T, std::uint8_t> || std::same_as<T, bool> || detail::FixedPoint<T>;

/// `ViewElement` accepts the element type of a `View`, which is an `Element` that may be const.
template <class T>
concept ViewElement = Element<std::remove_const_t<T>>;

}  // namespace concepts

namespace detail {

// `ModelScalar` accepts a type in which a model can hold its parameters.
template <class T>
concept ModelScalar = concepts::Scalar<T> || FixedPoint<T>;

// Identifies an element type at run time. A `Fixed` or a `bool` has the tag of the integer type of
// its size.
enum class DType : std::uint8_t { f32, f64, i64, i32, u8, i16 };

template <concepts::Element T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<T, float>) return DType::f32;
  if (std::same_as<T, double>) return DType::f64;
  if (std::same_as<T, std::int64_t>) return DType::i64;
  if (sizeof(T) == 2) return DType::i16;
  return sizeof(T) == 4 ? DType::i32 : DType::u8;
}();

// Returns the size of one element in bytes.
constexpr std::size_t size_of(DType type) {
  switch (type) {
    case DType::u8:
      return 1;
    case DType::i16:
      return 2;
    case DType::f32:
    case DType::i32:
      return 4;
    default:
      return 8;
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
