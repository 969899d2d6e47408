// Defines `text(parts...)`, which joins strings, numbers and extents into a string for a message or
// a file. The result does not depend on the locale.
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

// Asks `text` to write `value` with a fixed number of digits after the point.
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
    // std::to_chars would be slower to compile, since it instantiates code for every base.
    out += std::to_string(number);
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

// Appends a tensor's extents, as in "[3, 32, 32]".
inline void append(std::string& out, std::span<const std::ptrdiff_t> extents) {
  out += '[';
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (axis > 0) out += ", ";
    append(out, extents[axis]);
  }
  out += ']';
}

// `Printable` accepts any argument of `text`. Each length of string literal is a different
// type, so the first case saves compile time by accepting them without overload resolution.
template <class Part>
concept Printable = std::same_as<std::remove_extent_t<Part>, char> ||
                    requires(std::string out, const Part& part) { detail::append(out, part); };

// Refers to one argument of `text` or `fail`, with its type erased. Each message then compiles to
// an array of these and one call, which keeps the library's many messages cheap to compile.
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

// Returns the arguments joined into one string, with nothing between them.
template <Printable... Parts>
std::string text(const Parts&... parts) {
  return text_of({AnyPart{parts}...});
}

}  // namespace lamina::inline LAMINA_ISA::detail
