// Text for messages and files. No locale affects it.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::detail {

// A number written with this many digits after the point.
struct Decimals {
  double value;
  int digits;
};

LAMINA_COLD inline void append(std::string& out, std::string_view part) { out += part; }

template <class Number>
  requires std::integral<Number> || std::floating_point<Number>
LAMINA_COLD void append(std::string& out, Number number) {
  if constexpr (std::same_as<Number, char>) {
    out += number;
  } else {
    std::array<char, 32> digits{};
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + 32, number).ptr);
  }
}

LAMINA_COLD inline void append(std::string& out, Decimals number) {
  std::array<char, 32> digits{};
  const auto [end, error] = std::to_chars(digits.data(), digits.data() + 32, number.value,
                                          std::chars_format::fixed, number.digits);
  if (error == std::errc{}) {
    out.append(digits.data(), end);
  } else {
    append(out, number.value);
  }
}

// Extents, as in "[3, 32, 32]".
LAMINA_COLD inline void append(std::string& out, std::span<const std::ptrdiff_t> extents) {
  out += '[';
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (axis > 0) out += ", ";
    append(out, extents[axis]);
  }
  out += ']';
}

template <class Part>
concept Printable = requires(std::string out, const Part& part) { detail::append(out, part); };

// The parts, joined.
template <Printable... Parts>
LAMINA_COLD std::string text(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

}  // namespace lamina::detail
