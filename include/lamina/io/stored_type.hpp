// Defines the element types that a file can store, and their conversion to the types of Lamina's
// tensors (`DType`). The types go by their safetensors names, such as "F32", which the npy reader
// uses too.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "lamina/core/element.hpp"
#include "lamina/core/error.hpp"
#include "lamina/io/file/bytes.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Reads an IEEE half-precision number, which has a sign bit, 5 bits of exponent and 10 of fraction.
inline float f16_as_float(const std::byte* bytes) {
  const std::uint32_t bits = little_endian<std::uint16_t>(bytes);
  const std::uint32_t exponent = (bits >> 10U) & 0x1FU;
  const std::uint32_t fraction = bits & 0x3FFU;
  const std::uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  const std::uint32_t magnitude =
      exponent == 0 ? std::bit_cast<std::uint32_t>(static_cast<float>(fraction) * 0x1p-24F)
                    : wide_exponent << 23U | fraction << 13U;
  return std::bit_cast<float>(magnitude | (bits & 0x8000U) << 16U);
}

// Reads a bfloat16, which is the upper half of a float.
inline float bf16_as_float(const std::byte* bytes) {
  return std::bit_cast<float>(std::uint32_t{little_endian<std::uint16_t>(bytes)} << 16U);
}

inline double read_f16(const std::byte* bytes) { return f16_as_float(bytes); }
inline double read_bf16(const std::byte* bytes) { return bf16_as_float(bytes); }

template <class Stored, class Wide>
Wide read_as(const std::byte* bytes) {
  return little_endian<Stored>(bytes);
}

// Describes an element type of a file.
struct StoredType {
  std::string_view name;
  // This is the size of one element, or 0 if the type is unknown.
  std::size_t bits = 0;
  // A floating-point type has the first of these functions, and an integer type has the second.
  // Both read an element exactly. A type with neither is recognised, but cannot be converted.
  double (*read_real)(const std::byte*) = nullptr;
  std::int64_t (*read_integer)(const std::byte*) = nullptr;

  constexpr bool is_real() const { return read_real != nullptr; }
  constexpr bool is_integer() const { return read_integer != nullptr; }
};

inline constexpr std::array stored_types = std::to_array<StoredType>({
    {.name = "F64", .bits = 64, .read_real = read_as<double, double>},
    {.name = "F32", .bits = 32, .read_real = read_as<float, double>},
    {.name = "F16", .bits = 16, .read_real = read_f16},
    {.name = "BF16", .bits = 16, .read_real = read_bf16},
    {.name = "I64", .bits = 64, .read_integer = read_as<std::int64_t, std::int64_t>},
    {.name = "I32", .bits = 32, .read_integer = read_as<std::int32_t, std::int64_t>},
    {.name = "I16", .bits = 16, .read_integer = read_as<std::int16_t, std::int64_t>},
    {.name = "I8", .bits = 8, .read_integer = read_as<std::int8_t, std::int64_t>},
    {.name = "U32", .bits = 32, .read_integer = read_as<std::uint32_t, std::int64_t>},
    {.name = "U16", .bits = 16, .read_integer = read_as<std::uint16_t, std::int64_t>},
    {.name = "U8", .bits = 8, .read_integer = read_as<std::uint8_t, std::int64_t>},
    {.name = "BOOL", .bits = 8, .read_integer = read_as<std::uint8_t, std::int64_t>},
    {.name = "U64", .bits = 64},
    {.name = "C64", .bits = 64},
    {.name = "F8_E4M3", .bits = 8},
    {.name = "F8_E4M3FNUZ", .bits = 8},
    {.name = "F8_E5M2", .bits = 8},
    {.name = "F8_E5M2FNUZ", .bits = 8},
    {.name = "F8_E8M0", .bits = 8},
    {.name = "F6_E2M3", .bits = 6},
    {.name = "F6_E3M2", .bits = 6},
    {.name = "F4", .bits = 4},
});

// Looks up a type by its name. An unknown name gives a type of 0 bits.
inline StoredType stored_type(std::string_view name) {
  for (const StoredType& type : stored_types) {
    if (type.name == name) return type;
  }
  return {.name = "an unknown type"};
}

// Returns the type in which a tensor of `type` is stored.
inline StoredType stored_type(DType type) {
  if (type == DType::f32) return stored_type("F32");
  if (type == DType::f64) return stored_type("F64");
  if (type == DType::i64) return stored_type("I64");
  return stored_type(type == DType::i32 ? "I32" : "U8");
}

// Returns whether `to` holds every value of `from` and is the same kind of number, either
// floating-point or integer. For example, F16 widens to f32, but I16 and F64 do not.
inline bool widens(const StoredType& from, DType to) {
  const StoredType target = stored_type(to);
  if (from.name == target.name || (from.name == "BOOL" && to == DType::u8)) return true;
  const bool same_kind = target.is_real() ? from.is_real() : from.is_integer();
  return same_kind && from.bits < target.bits;
}

// Returns whether a finite value would become infinite when it is rounded to a float.
inline bool overflows_float(double value) {
  constexpr double rounds_to_infinity = 0x1.ffffffp127;
  return std::isfinite(value) && std::abs(value) >= rounds_to_infinity;
}

inline float rounded_to_float(double value) {
  if (overflows_float(value)) fail("the value ", value, " is too large for F32");
  return static_cast<float>(value);
}

inline std::int64_t whole_number(double value) {
  if (!(std::abs(value) < 0x1p63 && value == std::trunc(value))) {
    fail("the value ", value, " is not a whole number that I64 can hold");
  }
  return static_cast<std::int64_t>(value);
}

// Converts stored elements to the type `to`, and writes them to `values`. Either `from` must widen
// to `to`, or `from` must be a floating-point type and `to` be f32 or i64. Throws if a finite value
// is too large for f32, or if i64 cannot hold a value exactly.
LAMINA_LAZY void convert_stored(const StoredType& from, std::span<const std::byte> bytes, DType to,
                                void* values) {
  if (bytes.empty()) return;
  if (from.name == stored_type(to).name || to == DType::u8) {
    std::memcpy(values, bytes.data(), bytes.size());
    return;
  }
  // Published weights are often in these two types, so they have loops that make no calls.
  if (to == DType::f32 && from.is_real() && from.bits == 16) {
    auto* const floats = static_cast<float*>(values);
    const std::byte* const halves = bytes.data();
    const std::size_t count = bytes.size() / 2;
    if (from.name == "BF16") {
      for (std::size_t i = 0; i < count; ++i) floats[i] = bf16_as_float(halves + 2 * i);
    } else {
      for (std::size_t i = 0; i < count; ++i) floats[i] = f16_as_float(halves + 2 * i);
    }
    return;
  }
  const std::size_t width = from.bits / 8;
  for (std::size_t i = 0, count = bytes.size() / width; i < count; ++i) {
    const std::byte* element = &bytes[i * width];
    if (to == DType::f32) {
      static_cast<float*>(values)[i] = rounded_to_float(from.read_real(element));
    } else if (to == DType::f64) {
      static_cast<double*>(values)[i] = from.read_real(element);
    } else if (to == DType::i32) {
      static_cast<std::int32_t*>(values)[i] = static_cast<std::int32_t>(from.read_integer(element));
    } else {
      static_cast<std::int64_t*>(values)[i] =
          from.is_real() ? whole_number(from.read_real(element)) : from.read_integer(element);
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
