// Defines dual numbers, which give forward-mode automatic differentiation of elementwise functions.
//
// A dual number holds a value and that value's derivative with respect to one input. Calling a
// generic function `f` on `Dual{x, 1}` returns f(x) and f'(x) together. That is how users'
// elementwise layers and losses, and the built-in activations that are not fused into other
// kernels, get a backward pass without anyone writing one.
//
// A user's optimiser rule is given dual numbers too, although nothing reads their derivatives. With
// a GPU's plain `float`, argument-dependent lookup would find no `where` or `sigmoid`.
#pragma once

#include <numbers>
#include <type_traits>

#include "lamina/core/math.hpp"
#include "lamina/core/requirement.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class N>
concept PlainNumber = std::is_arithmetic_v<N>;

// Instantiating this reports the compile error for a function that branches on a dual number.
template <class Unused>
struct BranchError {
  static_assert(never<Unused>,
                "an elementwise function runs on several elements at once, so in place of "
                "`if` or `?:` it needs where(condition, yes, no)");
  static constexpr bool allowed = false;
};

// Holds a value with its derivative. `V` is a plain number or a SIMD vector of them.
//
// The maths functions are hidden friends, so a plain number converts to either argument. Where a
// function has no derivative, as at a kink or a tie, it returns the one that PyTorch does.
template <Lanes V>
class Dual {
  using T = LaneOf<V>;

 public:
  // `Condition` is the result of a comparison, with one truth value for each SIMD lane. Pass it to
  // `where`.
  struct Condition {
    decltype(V{} < V{}) lanes;

    LAMINA_HOST_DEVICE Condition operator&&(Condition other) const {
      return {lanes && other.lanes};
    }
    LAMINA_HOST_DEVICE Condition operator||(Condition other) const {
      return {lanes || other.lanes};
    }
    LAMINA_HOST_DEVICE Condition operator!() const { return {!lanes}; }

    LAMINA_HOST_DEVICE explicit operator bool() const {
      // The argument is always `void`, so the error appears once however many types `V` takes. It
      // mentions `V` only to delay the error until this operator is used.
      return BranchError<std::conditional_t<never<V>, V, void>>::allowed;
    }
  };

  LAMINA_HOST_DEVICE Dual() : Dual(0) {}
  template <PlainNumber N>
  LAMINA_HOST_DEVICE Dual(N constant) : value_(static_cast<T>(constant)), derivative_(T(0)) {}
  LAMINA_HOST_DEVICE Dual(V value, V derivative) : value_(value), derivative_(derivative) {}

  LAMINA_HOST_DEVICE V value() const { return value_; }
  LAMINA_HOST_DEVICE V derivative() const { return derivative_; }

  LAMINA_HOST_DEVICE friend Dual operator+(Dual x) { return x; }
  LAMINA_HOST_DEVICE friend Dual operator-(Dual x) { return {-x.value_, -x.derivative_}; }
  LAMINA_HOST_DEVICE friend Dual operator+(Dual a, Dual b) {
    return {a.value_ + b.value_, a.derivative_ + b.derivative_};
  }
  LAMINA_HOST_DEVICE friend Dual operator-(Dual a, Dual b) {
    return {a.value_ - b.value_, a.derivative_ - b.derivative_};
  }
  LAMINA_HOST_DEVICE friend Dual operator*(Dual a, Dual b) {
    return {a.value_ * b.value_, a.derivative_ * b.value_ + a.value_ * b.derivative_};
  }
  LAMINA_HOST_DEVICE friend Dual operator/(Dual a, Dual b) {
    const V quotient = a.value_ / b.value_;
    const V inverse = V(1) / b.value_;
    return {quotient, a.chain(inverse) - b.chain(quotient * inverse)};
  }

  // These overloads leave out the terms that hold a constant's zero derivative. Such a term would
  // be NaN if the other value were infinite.
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual operator*(Dual x, N factor) {
    return {x.value_ * Dual(factor).value_, x.derivative_ * Dual(factor).value_};
  }
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual operator*(N factor, Dual x) {
    return x * factor;
  }
  template <PlainNumber N>
  LAMINA_HOST_DEVICE friend Dual operator/(Dual x, N divisor) {
    return {x.value_ / Dual(divisor).value_, x.derivative_ / Dual(divisor).value_};
  }

  LAMINA_HOST_DEVICE Dual& operator+=(auto other) { return *this = *this + other; }
  LAMINA_HOST_DEVICE Dual& operator-=(auto other) { return *this = *this - other; }
  LAMINA_HOST_DEVICE Dual& operator*=(auto other) { return *this = *this * other; }
  LAMINA_HOST_DEVICE Dual& operator/=(auto other) { return *this = *this / other; }

  LAMINA_HOST_DEVICE friend Condition operator<(Dual a, Dual b) { return {a.value_ < b.value_}; }
  LAMINA_HOST_DEVICE friend Condition operator<=(Dual a, Dual b) { return {a.value_ <= b.value_}; }
  LAMINA_HOST_DEVICE friend Condition operator>(Dual a, Dual b) { return b < a; }
  LAMINA_HOST_DEVICE friend Condition operator>=(Dual a, Dual b) { return b <= a; }
  LAMINA_HOST_DEVICE friend Condition operator==(Dual a, Dual b) {
    return {equal(a.value_, b.value_)};
  }
  LAMINA_HOST_DEVICE friend Condition operator!=(Dual a, Dual b) {
    return {!equal(a.value_, b.value_)};
  }

  // Returns the value and the derivative of the chosen branch. The derivative is selected and not
  // multiplied by a mask, so a NaN in the other branch cannot reach the gradient.
  LAMINA_HOST_DEVICE friend Dual where(Condition condition, Dual yes, Dual no) {
    return {where(condition.lanes, yes.value_, no.value_),
            where(condition.lanes, yes.derivative_, no.derivative_)};
  }

  // Returns the larger argument. At a tie the derivative is the mean of the two. If either value is
  // NaN, so is the result.
  LAMINA_HOST_DEVICE friend Dual maximum(Dual a, Dual b) {
    const Dual tied{where(equal(a.value_, b.value_), a.value_, a.value_ + b.value_),
                    (a.derivative_ + b.derivative_) * V(T(0.5))};
    return where(a > b, a, where(a < b, b, tied));
  }
  LAMINA_HOST_DEVICE friend Dual minimum(Dual a, Dual b) { return -maximum(-a, -b); }

  LAMINA_HOST_DEVICE friend Dual abs(Dual x) {
    return {abs(x.value_), where(x > 0, x, where(x < 0, -x, 0)).derivative_};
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
    return {x.raised_to(power), x.chain(V(power) * x.raised_to(power - 1))};
  }

  LAMINA_HOST_DEVICE friend Dual tanh(Dual x) {
    const V y = tanh(x.value_);
    return {y, x.derivative_ * (V(1) - y * y)};
  }
  LAMINA_HOST_DEVICE friend Dual sigmoid(Dual x) {
    const V y = sigmoid(x.value_);
    return {y, x.derivative_ * (y * (V(1) - y))};
  }
  LAMINA_HOST_DEVICE friend Dual erf(Dual x) {
    return {erf(x.value_), x.derivative_ * x.erf_derivative()};
  }
  LAMINA_HOST_DEVICE friend Dual erfc(Dual x) {
    return {erfc(x.value_), -x.derivative_ * x.erf_derivative()};
  }
  LAMINA_HOST_DEVICE friend Dual sin(Dual x) {
    return {sin(x.value_), x.derivative_ * cos(x.value_)};
  }
  LAMINA_HOST_DEVICE friend Dual cos(Dual x) {
    return {cos(x.value_), -x.derivative_ * sin(x.value_)};
  }

 private:
  // Applies the chain rule for a function whose own derivative may be infinite. A zero derivative
  // stays zero, so that the square root of a constant 0, such as a target, does not produce NaN.
  LAMINA_HOST_DEVICE V chain(V local_derivative) const {
    return scale_unless_zero(derivative_, local_derivative);
  }

  // Returns the derivative of erf at this value.
  LAMINA_HOST_DEVICE V erf_derivative() const {
    constexpr T at_zero = 2 * std::numbers::inv_sqrtpi_v<T>;
    return V(at_zero) * exp(-(value_ * value_));
  }

  // Raises the value to a power. Small whole exponents use multiplications, which are many times
  // faster than `pow`.
  LAMINA_HOST_DEVICE V raised_to(T power) const {
    if (power == 0) return V(1);
    if (power == 1) return value_;
    const V square = value_ * value_;
    if (power == 2) return square;
    if (power == 3) return square * value_;
    if (power == 4) return square * square;
    return pow(value_, V(power));
  }

  V value_;
  V derivative_;
};

// `Differentiable` accepts a function object that takes and returns dual numbers. It must be
// trivially copyable, so that it can be passed to a GPU kernel.
template <class Function, class... Arguments>
concept Differentiable = std::is_trivially_copyable_v<Function> &&
                         std::is_invocable_r_v<Dual<float>, const Function&, Arguments...>;

}  // namespace lamina::inline LAMINA_ISA::detail
