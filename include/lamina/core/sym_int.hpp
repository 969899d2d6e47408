// Defines the sizes that a graph and a plan are written in. A plan suits every batch size, so an
// extent, a stride or an offset in it is a polynomial in the batch size, as a SymInt is in PyTorch.
#pragma once

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A SymInt is the number `constant + linear * B + quadratic * B * B`, where B is the batch size.
// The last term arises when every sample is compared with every other.
struct SymInt {
  Index constant = 0;
  Index linear = 0;
  Index quadratic = 0;

  constexpr SymInt(Index number = 0) : constant(number) {}
  constexpr SymInt(Index alone, Index times_batch, Index times_square)
      : constant(alone), linear(times_batch), quadratic(times_square) {}

  static constexpr SymInt batch() { return {0, 1, 0}; }

  constexpr Index at(Index samples) const {
    return constant + samples * (linear + samples * quadratic);
  }
  constexpr int degree() const { return quadratic != 0 ? 2 : int{linear != 0}; }
  constexpr bool is_static() const { return degree() == 0; }
  // Returns the number as a `Shape` would hold it, which is `dynamic` unless it is static.
  constexpr Index as_extent() const { return is_static() ? constant : dynamic; }

  friend constexpr bool operator==(const SymInt&, const SymInt&) = default;
  friend constexpr SymInt operator+(const SymInt& a, const SymInt& b) {
    return {a.constant + b.constant, a.linear + b.linear, a.quadratic + b.quadratic};
  }
  friend constexpr SymInt operator-(const SymInt& a, const SymInt& b) {
    return {a.constant - b.constant, a.linear - b.linear, a.quadratic - b.quadratic};
  }
  friend constexpr SymInt operator*(const SymInt& a, const SymInt& b) {
    if (a.degree() + b.degree() > 2) fail("a value can have the batch on two of its axes at most");
    return {a.constant * b.constant, a.constant * b.linear + a.linear * b.constant,
            a.constant * b.quadratic + a.linear * b.linear + a.quadratic * b.constant};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
