// Defines `text(parts...)`, which joins strings, numbers and extents into a string for a message or
// a file. The result does not depend on the locale.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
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

// The other overloads all end in this one. It is out of line because g++ would otherwise compile
// the code that grows a string into each of them.
LAMINA_ONE_COPY inline void append(std::string& out, std::string_view part) { out += part; }

// One function writes every type of integer, since std::to_string and std::to_chars are slow to
// compile for each.
LAMINA_ONE_COPY inline void append_integer(std::string& out, std::uint64_t bits, bool negative) {
  std::array<char, 21> digits{};
  char* const end = digits.data() + digits.size();
  char* first = end;
  for (std::uint64_t rest = negative ? 0 - bits : bits; rest > 0 || first == end; rest /= 10) {
    *--first = static_cast<char>('0' + rest % 10);
  }
  if (negative) *--first = '-';
  append(out, std::string_view{first, static_cast<std::size_t>(end - first)});
}

template <class Number>
  requires std::integral<Number> || std::floating_point<Number>
void append(std::string& out, Number number) {
  if constexpr (std::same_as<Number, char>) {
    append(out, std::string_view{&number, 1});
  } else if constexpr (std::signed_integral<Number>) {
    append_integer(out, static_cast<std::uint64_t>(number), number < 0);
  } else if constexpr (std::integral<Number>) {
    append_integer(out, number, /*negative=*/false);
  } else {
    std::array<char, 32> digits{};
    const char* end = std::to_chars(digits.data(), digits.data() + 32, number).ptr;
    append(out, std::string_view{digits.data(), static_cast<std::size_t>(end - digits.data())});
  }
}

inline void append(std::string& out, Decimals number) {
  std::array<char, 32> digits{};
  const auto [end, error] = std::to_chars(digits.data(), digits.data() + 32, number.value,
                                          std::chars_format::fixed, number.digits);
  if (error == std::errc{}) {
    append(out, std::string_view{digits.data(), static_cast<std::size_t>(end - digits.data())});
  } else {
    append(out, number.value);
  }
}

// Appends a tensor's extents, as in "[3, 32, 32]", from an array, a vector or a span. A std::span
// parameter would make the compiler check the range concepts for every type that is appended.
template <class Extents>
  requires std::same_as<typename Extents::value_type, std::ptrdiff_t>
void append(std::string& out, const Extents& extents) {
  append(out, '[');
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (axis > 0) append(out, ", ");
    append(out, extents[axis]);
  }
  append(out, ']');
}

// Does `out = part`, without inlining the code that grows a string. `part` must not point into
// `out`.
inline void assign(std::string& out, std::string_view part) {
  out.clear();
  append(out, part);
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

LAMINA_ONE_COPY inline std::string text_of(std::initializer_list<AnyPart> parts) {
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
