// Text for messages and files. No locale affects it.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A number written with this many digits after the point.
struct Decimals {
  double value;
  int digits;
};

inline void append(std::string& out, std::string_view part) { out += part; }

template <class Number>
  requires std::integral<Number> || std::floating_point<Number>
void append(std::string& out, Number number) {
  if constexpr (std::same_as<Number, char>) {
    out += number;
  } else if constexpr (std::integral<Number>) {
    out += std::to_string(number);  // std::to_chars would instantiate every base
  } else {
    std::array<char, 32> digits{};
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + 32, number).ptr);
  }
}

inline void append(std::string& out, Decimals number) {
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
inline void append(std::string& out, std::span<const std::ptrdiff_t> extents) {
  out += '[';
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (axis > 0) out += ", ";
    append(out, extents[axis]);
  }
  out += ']';
}

// The first case spares each length of literal a search among the overloads.
template <class Part>
concept Printable = std::same_as<std::remove_extent_t<Part>, char> ||
                    requires(std::string out, const Part& part) { detail::append(out, part); };

// A part with its type erased, so that a message compiles to a list and one call.
class AnyPart {
 public:
  explicit AnyPart(const char* characters) : part_(characters), append_(append_characters) {}
  template <class Part>
  explicit AnyPart(const Part& part) : part_(&part), append_(append_as<Part>) {}

  void append_to(std::string& out) const { append_(out, part_); }

 private:
  static void append_characters(std::string& out, const void* characters) {
    detail::append(out, static_cast<const char*>(characters));
  }
  template <class Part>
  static void append_as(std::string& out, const void* part) {
    detail::append(out, *static_cast<const Part*>(part));
  }

  const void* part_;
  void (*append_)(std::string&, const void*);
};

LAMINA_NOINLINE inline std::string text_of(std::initializer_list<AnyPart> parts) {
  std::string out;
  for (const AnyPart& part : parts) part.append_to(out);
  return out;
}

// The parts, joined.
template <Printable... Parts>
std::string text(const Parts&... parts) {
  return text_of({AnyPart{parts}...});
}

}  // namespace lamina::inline LAMINA_ISA::detail
