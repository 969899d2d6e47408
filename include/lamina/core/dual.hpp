// Dual numbers: a value with its derivative. A generic function of them differentiates itself.
#pragma once

#include <numbers>
#include <type_traits>

#include "lamina/core/math.hpp"
#include "lamina/core/requirement.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class N>
concept PlainNumber = std::is_arithmetic_v<N>;

template <class Attempt>
struct Branching {
  static_assert(never<Attempt>,
                "an elementwise function runs on several elements at once, so in place of "
                "`if` or `?:` it needs where(condition, yes, no)");
  static constexpr bool allowed = false;
};

// V is a number or a packet. The functions are hidden friends, so a plain number converts to either
// argument. Where there is no derivative, at a kink or a tie, they choose as PyTorch does.
template <Lanes V>
class Dual {
  using T = LaneOf<V>;

 public:
  // The lanes in which a comparison holds.
  struct Truth {
    decltype(V{} < V{}) lanes;

    LAMINA_HOST_DEVICE Truth operator&&(Truth other) const { return {lanes && other.lanes}; }
    LAMINA_HOST_DEVICE Truth operator||(Truth other) const { return {lanes || other.lanes}; }
    LAMINA_HOST_DEVICE Truth operator!() const { return {!lanes}; }

    LAMINA_HOST_DEVICE explicit operator bool() const {
      // Whatever V is, this names one class, so there is one error.
      return Branching<std::conditional_t<never<V>, V, void>>::allowed;
    }
  };

  LAMINA_HOST_DEVICE Dual() : Dual(0) {}
  template <PlainNumber N>
  LAMINA_HOST_DEVICE Dual(N constant) : value_(static_cast<T>(constant)), slope_(T(0)) {}
  LAMINA_HOST_DEVICE Dual(V value, V slope) : value_(value), slope_(slope) {}

  LAMINA_HOST_DEVICE V value() const { return value_; }
  LAMINA_HOST_DEVICE V slope() const { return slope_; }

  LAMINA_HOST_DEVICE friend Dual operator+(Dual x) { return x; }
  LAMINA_HOST_DEVICE friend Dual operator-(Dual x) { return {-x.value_, -x.slope_}; }
  LAMINA_HOST_DEVICE friend Dual operator+(Dual a, Dual b) {
    return {a.value_ + b.value_, a.slope_ + b.slope_};
  }
  LAMINA_HOST_DEVICE friend Dual operator-(Dual a, Dual b) {
    return {a.value_ - b.value_, a.slope_ - b.slope_};
  }
  LAMINA_HOST_DEVICE friend Dual operator*(Dual a, Dual b) {
    return {a.value_ * b.value_, a.slope_ * b.value_ + a.value_ * b.slope_};
  }
  LAMINA_HOST_DEVICE friend Dual operator/(Dual a, Dual b) {
    const V quotient = a.value_ / b.value_;
    const V inverse = V(1) / b.value_;
    return {quotient, a.chain(inverse) - b.chain(quotient * inverse)};
  }

  // These save the terms of a constant's slope, which would be NaN beside an infinite value.
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual operator*(Dual x, N factor) {
    return {x.value_ * Dual(factor).value_, x.slope_ * Dual(factor).value_};
  }
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual operator*(N factor, Dual x) {
    return x * factor;
  }
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual operator/(Dual x, N divisor) {
    return {x.value_ / Dual(divisor).value_, x.slope_ / Dual(divisor).value_};
  }

  LAMINA_HOST_DEVICE Dual& operator+=(auto other) { return *this = *this + other; }
  LAMINA_HOST_DEVICE Dual& operator-=(auto other) { return *this = *this - other; }
  LAMINA_HOST_DEVICE Dual& operator*=(auto other) { return *this = *this * other; }
  LAMINA_HOST_DEVICE Dual& operator/=(auto other) { return *this = *this / other; }

  LAMINA_HOST_DEVICE friend Truth operator<(Dual a, Dual b) { return {a.value_ < b.value_}; }
  LAMINA_HOST_DEVICE friend Truth operator<=(Dual a, Dual b) { return {a.value_ <= b.value_}; }
  LAMINA_HOST_DEVICE friend Truth operator>(Dual a, Dual b) { return b < a; }
  LAMINA_HOST_DEVICE friend Truth operator>=(Dual a, Dual b) { return b <= a; }
  LAMINA_HOST_DEVICE friend Truth operator==(Dual a, Dual b) { return {equal(a.value_, b.value_)}; }
  LAMINA_HOST_DEVICE friend Truth operator!=(Dual a, Dual b) {
    return {!equal(a.value_, b.value_)};
  }

  // The slope is chosen, not weighed, so a NaN on the other side stays there.
  LAMINA_HOST_DEVICE friend Dual where(Truth condition, Dual yes, Dual no) {
    return {where(condition.lanes, yes.value_, no.value_),
            where(condition.lanes, yes.slope_, no.slope_)};
  }

  // A tie gives the mean of the slopes, and a NaN on either side comes out.
  LAMINA_HOST_DEVICE friend Dual maximum(Dual a, Dual b) {
    const Dual tied{where(equal(a.value_, b.value_), a.value_, a.value_ + b.value_),
                    (a.slope_ + b.slope_) * V(T(0.5))};
    return where(a > b, a, where(a < b, b, tied));
  }
  LAMINA_HOST_DEVICE friend Dual minimum(Dual a, Dual b) { return -maximum(-a, -b); }

  LAMINA_HOST_DEVICE friend Dual abs(Dual x) {
    return {abs(x.value_), where(x > 0, x, where(x < 0, -x, 0)).slope_};
  }

  LAMINA_HOST_DEVICE friend Dual exp(Dual x) {
    const V y = exp(x.value_);
    return {y, x.chain(y)};
  }
  LAMINA_HOST_DEVICE friend Dual expm1(Dual x) { return {expm1(x.value_), x.chain(exp(x.value_))}; }
  LAMINA_HOST_DEVICE friend Dual log(Dual x) { return {log(x.value_), x.chain(V(1) / x.value_)}; }
  LAMINA_HOST_DEVICE friend Dual log1p(Dual x) {
    return {log1p(x.value_), x.chain(V(1) / (V(1) + x.value_))};
  }
  LAMINA_HOST_DEVICE friend Dual sqrt(Dual x) {
    const V y = sqrt(x.value_);
    return {y, x.chain(V(T(0.5)) / y)};
  }

  LAMINA_HOST_DEVICE friend Dual pow(Dual x, Dual exponent) {
    const V y = pow(x.value_, exponent.value_);
    const V by_base = scale_unless_zero(exponent.value_, pow(x.value_, exponent.value_ - V(1)));
    const V by_exponent = where((x == 0 && exponent >= 0).lanes, V(0), y * log(x.value_));
    return {y, x.chain(by_base) + exponent.chain(by_exponent)};
  }
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual pow(Dual x, N exponent) {
    const auto power = static_cast<T>(exponent);
    if (power == 0) return 1;
    if (power == T(0.5)) return sqrt(x);
    return {x.raised(power), x.chain(V(power) * x.raised(power - 1))};
  }

  LAMINA_HOST_DEVICE friend Dual tanh(Dual x) {
    const V y = tanh(x.value_);
    return {y, x.slope_ * (V(1) - y * y)};
  }
  LAMINA_HOST_DEVICE friend Dual sigmoid(Dual x) {
    const V y = sigmoid(x.value_);
    return {y, x.slope_ * (y * (V(1) - y))};
  }
  LAMINA_HOST_DEVICE friend Dual erf(Dual x) { return {erf(x.value_), x.slope_ * x.bell()}; }
  LAMINA_HOST_DEVICE friend Dual erfc(Dual x) { return {erfc(x.value_), -x.slope_ * x.bell()}; }
  LAMINA_HOST_DEVICE friend Dual sin(Dual x) { return {sin(x.value_), x.slope_ * cos(x.value_)}; }
  LAMINA_HOST_DEVICE friend Dual cos(Dual x) { return {cos(x.value_), -x.slope_ * sin(x.value_)}; }

 private:
  // The chain rule, for a function whose derivative can be infinite. What is constant stays so, as
  // the root of a target does at zero.
  LAMINA_HOST_DEVICE V chain(V derivative) const { return scale_unless_zero(slope_, derivative); }

  // The derivative of erf.
  LAMINA_HOST_DEVICE V bell() const {
    constexpr T height = 2 * std::numbers::inv_sqrtpi_v<T>;
    return V(height) * exp(-(value_ * value_));
  }

  // The usual exponents are products, which are many times faster.
  LAMINA_HOST_DEVICE V raised(T power) const {
    if (power == 0) return V(1);
    if (power == 1) return value_;
    const V square = value_ * value_;
    if (power == 2) return square;
    if (power == 3) return square * value_;
    if (power == 4) return square * square;
    return pow(value_, V(power));
  }

  V value_;
  V slope_;
};

// What can run on a GPU, and takes and gives dual numbers.
template <class Function, class... Arguments>
concept Differentiable = std::is_trivially_copyable_v<Function> &&
                         std::is_invocable_r_v<Dual<float>, const Function&, Arguments...>;

}  // namespace lamina::inline LAMINA_ISA::detail
