// Defines `Fixed`, a fixed-point number for running a model as integer hardware would. Every result
// is computed exactly, rounded once, and then saturated, which means clamped to the type's range.
//
// A `Fixed` stores an integer, the "word". The word counts "steps" of 2^-FractionBits.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <limits>
#include <type_traits>

#include "lamina/core/element.hpp"
#include "lamina/core/overflow.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns value / 2^bits, rounded to the nearest integer with ties to even.
constexpr std::int64_t rounded_shift(std::int64_t value, int bits) {
  if (bits == 0) return value;
  const std::int64_t almost_half = (std::int64_t{1} << (bits - 1)) - 1;
  return (value + almost_half + ((value >> bits) & 1)) >> bits;
}

// This magnitude is beyond the range of every word, so it always saturates.
inline constexpr std::int64_t too_large = std::int64_t{1} << 40;

// Returns numerator / denominator, rounded to the nearest integer with ties to even. Division by
// zero gives `too_large` with the numerator's sign.
constexpr std::int64_t rounded_quotient(std::int64_t numerator, std::int64_t denominator) {
  const bool negative = (numerator < 0) != (denominator < 0);
  const std::int64_t dividend = numerator < 0 ? -numerator : numerator;
  const std::int64_t divisor = denominator < 0 ? -denominator : denominator;
  std::int64_t quotient = too_large;
  if (divisor != 0) {
    quotient = dividend / divisor;
    if (2 * (dividend % divisor) + (quotient & 1) > divisor) ++quotient;
  }
  return negative ? -quotient : quotient;
}

// Rounds `value`, which must not be NaN, to the nearest integer with ties to even, whatever the
// processor's rounding mode. The result's magnitude is at most `too_large`.
constexpr std::int64_t rounded_real(double value) {
  const double magnitude = value < 0 ? -value : value;
  std::int64_t whole = too_large;
  if (magnitude < static_cast<double>(too_large)) {
    whole = static_cast<std::int64_t>(magnitude);
    const double rest = magnitude - static_cast<double>(whole);
    if (rest > 0.5 || (rest == 0.5 && (whole & 1) != 0)) ++whole;
  }
  return value < 0 ? -whole : whole;
}

// Clamps `value` to the range of a signed integer of this many bits.
constexpr std::int64_t clamped_to_word(std::int64_t value, int bits) {
  const std::int64_t largest = (std::int64_t{1} << (bits - 1)) - 1;
  if (value > largest) return largest;
  return value < -largest - 1 ? -largest - 1 : value;
}

// Returns operation(a, b) as the fixed-point type `Q`, where one operand was a plain number. If `Q`
// holds both operands exactly, the operation is done in fixed point. Otherwise it is done in
// double, so that only the result is rounded and saturated, and never an operand.
template <FixedPoint Q, std::invocable<double, double> Operation>
constexpr Q with_plain_number(Operation operation, double a, double b) {
  const auto is_exact = [](double value) {
    const double steps = value * static_cast<double>(std::int64_t{1} << Q::fraction_bits);
    const auto limit = static_cast<double>(std::int64_t{1} << (Q::word_bits - 1));
    return steps >= -limit && steps < limit && static_cast<double>(rounded_real(steps)) == steps;
  };
  return is_exact(a) && is_exact(b) ? operation(Q(a), Q(b)) : Q(operation(a, b));
}

// Holds if one of `A` and `B` is the fixed-point type `Q` and the other is a plain number.
template <class A, class B, class Q>
concept MixedOperands = (std::same_as<A, Q> && std::is_arithmetic_v<B>) ||
                        (std::is_arithmetic_v<A> && std::same_as<B, Q>);

}  // namespace detail

/// `Fixed` is a signed fixed-point number of 2 to 32 bits, of which `FractionBits` are after the
/// binary point. For example, `Fixed<16, 12>` goes from -8 to just under 8 in steps of 1/4096.
///
/// Results round to the nearest step, with ties to even. A result that is out of range saturates to
/// the nearest limit. NaN and 0 / 0 become 0. An `OverflowCounter` counts both cases.
template <int WordBits, int FractionBits>
class Fixed {
  static_assert(WordBits >= 2 && WordBits <= 32 && FractionBits >= 0 && FractionBits < WordBits,
                "Fixed needs a word of 2 to 32 bits, and 0 or more fraction bits that leave one "
                "for the sign");

  static constexpr std::int64_t one = std::int64_t{1} << (FractionBits & 31);

 public:
  /// These repeat the template's arguments.
  static constexpr int word_bits = WordBits;
  static constexpr int fraction_bits = FractionBits;
  /// `Raw` is the smallest integer type that holds the word.
  using Raw = std::conditional_t<(WordBits > 16), std::int32_t,
                                 std::conditional_t<(WordBits > 8), std::int16_t, std::int8_t>>;

  /// Constructs zero.
  constexpr Fixed() = default;

  /// Converts a plain number, rounding and saturating it.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr Fixed(Number number) : Fixed(nearest(static_cast<double>(number))) {}

  /// Converts from another fixed-point format, rounding and saturating the value.
  template <int OtherWord, int OtherFraction>
  constexpr explicit Fixed(Fixed<OtherWord, OtherFraction> other)
      : Fixed(static_cast<double>(other)) {}

  /// Returns the number that is this many steps from zero, or the nearest limit if it is out of
  /// range.
  static constexpr Fixed from_raw(std::int64_t steps) {
    Fixed result;
    result.raw_ = static_cast<Raw>(detail::clamped_to_word(steps, WordBits));
    if (result.raw_ != steps) count_overflow();
    return result;
  }

  /// Returns the value as a count of steps, which is the integer that hardware would hold.
  constexpr Raw raw() const { return raw_; }

  /// Converts to floating point. A `double` is always exact, and a `float` is for words of up to 25
  /// bits.
  template <std::floating_point Real>
  constexpr explicit operator Real() const {
    return static_cast<Real>(raw_) / static_cast<Real>(one);
  }

  /// Each arithmetic operator computes the exact result, and then rounds and saturates it once.
  friend constexpr Fixed operator+(Fixed x) { return x; }
  friend constexpr Fixed operator-(Fixed x) { return from_raw(-x.wide()); }
  friend constexpr Fixed abs(Fixed x) { return x.raw_ < 0 ? -x : x; }

  friend constexpr Fixed operator+(Fixed a, Fixed b) { return from_raw(a.wide() + b.wide()); }
  friend constexpr Fixed operator-(Fixed a, Fixed b) { return from_raw(a.wide() - b.wide()); }
  friend constexpr Fixed operator*(Fixed a, Fixed b) {
    return from_raw(detail::rounded_shift(a.wide() * b.wide(), FractionBits));
  }
  friend constexpr Fixed operator/(Fixed a, Fixed b) {
    if (a.raw_ == 0 && b.raw_ == 0) return undefined();
    return from_raw(detail::rounded_quotient(a.wide() * one, b.wide()));
  }

  /// In arithmetic with a plain number, that number is not converted to `Fixed` first. Only the
  /// result is rounded and saturated.
  template <class A, class B>
    requires detail::MixedOperands<A, B, Fixed>
  friend constexpr Fixed operator+(A a, B b) {
    return mixed(std::plus{}, a, b);
  }
  template <class A, class B>
    requires detail::MixedOperands<A, B, Fixed>
  friend constexpr Fixed operator-(A a, B b) {
    return mixed(std::minus{}, a, b);
  }
  template <class A, class B>
    requires detail::MixedOperands<A, B, Fixed>
  friend constexpr Fixed operator*(A a, B b) {
    return mixed(std::multiplies{}, a, b);
  }
  template <class A, class B>
    requires detail::MixedOperands<A, B, Fixed>
  friend constexpr Fixed operator/(A a, B b) {
    return mixed(std::divides{}, a, b);
  }

  template <std::convertible_to<Fixed> Other = Fixed>
  constexpr Fixed& operator+=(Other other) {
    return *this = *this + other;
  }
  template <std::convertible_to<Fixed> Other = Fixed>
  constexpr Fixed& operator-=(Other other) {
    return *this = *this - other;
  }
  template <std::convertible_to<Fixed> Other = Fixed>
  constexpr Fixed& operator*=(Other other) {
    return *this = *this * other;
  }
  template <std::convertible_to<Fixed> Other = Fixed>
  constexpr Fixed& operator/=(Other other) {
    return *this = *this / other;
  }

  friend constexpr bool operator==(Fixed a, Fixed b) { return a.raw_ == b.raw_; }
  friend constexpr std::strong_ordering operator<=>(Fixed a, Fixed b) { return a.raw_ <=> b.raw_; }

  /// A comparison with a plain number is exact, since that number is neither rounded nor saturated.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  friend constexpr bool operator==(Fixed a, Number b) {
    return static_cast<double>(a) == static_cast<double>(b);
  }
  template <class Number>
    requires std::is_arithmetic_v<Number>
  friend constexpr std::partial_ordering operator<=>(Fixed a, Number b) {
    return static_cast<double>(a) <=> static_cast<double>(b);
  }

  /// Writes the value as the stream would write a `double`.
  template <class Char, class CharTraits>
  friend std::basic_ostream<Char, CharTraits>& operator<<(std::basic_ostream<Char, CharTraits>& out,
                                                          Fixed x) {
    return out << static_cast<double>(x);
  }

 private:
  static constexpr void count_overflow() {
    if (!std::is_constant_evaluated()) detail::note_overflow();
  }

  static constexpr Fixed mixed(auto operation, auto a, auto b) {
    return detail::with_plain_number<Fixed>(operation, static_cast<double>(a),
                                            static_cast<double>(b));
  }

  // Counts an overflow and returns 0, for a result that would be NaN in floating point.
  static constexpr Fixed undefined() {
    count_overflow();
    return {};
  }

  static constexpr Fixed nearest(double value) {
    if (value != value) return undefined();  // NOLINT(misc-redundant-expression): NaN
    return from_raw(detail::rounded_real(value * static_cast<double>(one)));
  }

  constexpr std::int64_t wide() const { return raw_; }

  Raw raw_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA

/// Gives the limits of a `Fixed`. As for `float`, `min` is the smallest positive value and `lowest`
/// is the most negative one. `epsilon` is one step.
template <int WordBits, int FractionBits>
struct std::numeric_limits<lamina::Fixed<WordBits, FractionBits>>
    : std::numeric_limits<std::int32_t> {
 private:
  using T = lamina::Fixed<WordBits, FractionBits>;
  static constexpr std::int64_t half_range = std::int64_t{1} << (WordBits - 1);

 public:
  static constexpr bool is_integer = false;
  static constexpr bool is_modulo = false;
  static constexpr bool traps = false;
  static constexpr int digits = WordBits - 1;
  static constexpr int digits10 = digits * 30103 / 100000;
  static constexpr int max_digits10 = digits10 + 2;
  static constexpr std::float_round_style round_style = std::round_to_nearest;

  static constexpr T lowest() noexcept { return T::from_raw(-half_range); }
  static constexpr T(max)() noexcept { return T::from_raw(half_range - 1); }
  static constexpr T(min)() noexcept { return epsilon(); }
  static constexpr T epsilon() noexcept { return T::from_raw(1); }
  static constexpr T denorm_min() noexcept { return epsilon(); }
  static constexpr T round_error() noexcept { return FractionBits > 0 ? T{0.5} : T{1}; }
  static constexpr T infinity() noexcept { return {}; }
  // NOLINTBEGIN(readability-identifier-naming): the standard's names
  static constexpr T quiet_NaN() noexcept { return {}; }
  static constexpr T signaling_NaN() noexcept { return {}; }
  // NOLINTEND(readability-identifier-naming)
};
