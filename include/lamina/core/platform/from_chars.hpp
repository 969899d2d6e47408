// Defines `read_number`, a `std::from_chars` that works for every arithmetic type. Before version
// 20, libc++ has `std::from_chars` only for integers, so the library must parse through this file.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Parses a floating-point number with the syntax of `std::from_chars`, and leaves the rounding to
// `strtod` and its relatives. It rewrites "1.25" as "125e-2" for them, because the decimal point is
// the only part of the syntax that depends on the locale.
template <std::floating_point Real>
class RealReader {
 public:
  RealReader(const char* first, const char* last) : first_(first), rest_(first, last) {}

  std::from_chars_result read(Real& value) {
    const Real sign = take("-") ? -1 : 1;
    Real magnitude = 0;
    if (take("infinity") || take("inf")) {
      magnitude = Limits::infinity();
    } else if (take("nan")) {
      skip_payload();
      magnitude = Limits::quiet_NaN();
    } else {
      std::string digits{take_digits()};
      const std::string_view fraction = take(".") ? take_digits() : std::string_view{};
      digits += fraction;
      if (digits.empty()) return {first_, std::errc::invalid_argument};
      magnitude = rounded(digits + 'e' + std::to_string(take_exponent() - std::ssize(fraction)));
      const bool underflows = magnitude == 0 && digits.find_first_not_of('0') != std::string::npos;
      if (underflows || std::isinf(magnitude)) return {position(), std::errc::result_out_of_range};
    }
    value = std::copysign(magnitude, sign);
    return {position(), std::errc{}};
  }

 private:
  using Limits = std::numeric_limits<Real>;

  static Real rounded(const std::string& number) {
    if constexpr (std::same_as<Real, float>) {
      return std::strtof(number.c_str(), nullptr);
    } else if constexpr (std::same_as<Real, double>) {
      return std::strtod(number.c_str(), nullptr);
    } else {
      return std::strtold(number.c_str(), nullptr);
    }
  }

  const char* position() const { return rest_.data(); }

  // Consumes `word` if the text continues with it, and returns whether it did. `word` must be in
  // lower case, and matches text in either case.
  bool take(std::string_view word) {
    if (rest_.size() < word.size()) return false;
    for (std::size_t i = 0; i < word.size(); ++i) {
      const bool upper = rest_[i] >= 'A' && rest_[i] <= 'Z';
      if (rest_[i] + (upper ? 'a' - 'A' : 0) != word[i]) return false;
    }
    rest_.remove_prefix(word.size());
    return true;
  }

  std::string_view take_any_of(std::string_view characters) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(characters));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_digits() { return take_any_of("0123456789"); }

  long long take_exponent() {
    // The exponent is capped to avoid overflow. No text has enough digits to offset this value.
    constexpr long long max_exponent = 1LL << 50U;
    const std::string_view before = rest_;
    if (!take("e")) return 0;
    const bool negative = !take("+") && take("-");
    const std::string_view digits = take_digits();
    if (digits.empty()) rest_ = before;
    long long exponent = 0;
    for (const char digit : digits) {
      exponent = (std::min)(exponent * 10 + (digit - '0'), max_exponent);
    }
    return negative ? -exponent : exponent;
  }

  // Skips the parenthesised suffix that a NaN may have, as in "nan(ind)".
  void skip_payload() {
    const std::string_view before = rest_;
    if (!take("(")) return;
    take_any_of("0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (!take(")")) rest_ = before;
  }

  const char* first_;
  std::string_view rest_;
};

// Parses a number at the start of [first, last), exactly as `std::from_chars` does.
template <class Number>
  requires std::integral<Number> || std::floating_point<Number>
std::from_chars_result read_number(const char* first, const char* last, Number& value) {
#if defined(__cpp_lib_to_chars)
  return std::from_chars(first, last, value);
#else
  if constexpr (std::floating_point<Number>) {
    return RealReader<Number>{first, last}.read(value);
  } else {
    return std::from_chars(first, last, value);
  }
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
