// The types that a tensor can hold.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace lamina {
namespace concepts {

/// A type that arithmetic is done in.
template <class T>
concept Scalar = std::same_as<T, float> || std::same_as<T, double>;

/// A type that a tensor can hold.
template <class T>
concept Element = Scalar<T> || std::same_as<T, std::int64_t> || std::same_as<T, std::int32_t> ||
                  std::same_as<T, std::uint8_t>;

/// An element type, perhaps const, as a view has.
template <class T>
concept ViewElement = Element<std::remove_const_t<T>>;

}  // namespace concepts

namespace detail {

// An element type as a value.
enum class DType : std::uint8_t { f32, f64, i64, i32, u8 };

template <concepts::Element T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<T, float>) return DType::f32;
  if (std::same_as<T, double>) return DType::f64;
  if (std::same_as<T, std::int64_t>) return DType::i64;
  return std::same_as<T, std::int32_t> ? DType::i32 : DType::u8;
}();

constexpr std::size_t size_of(DType type) {
  if (type == DType::u8) return 1;
  return type == DType::f32 || type == DType::i32 ? 4 : 8;
}

}  // namespace detail
}  // namespace lamina
