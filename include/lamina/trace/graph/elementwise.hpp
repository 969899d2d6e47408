// Makes the elementwise terms, and gives the derivative of each. The operands are broadcast and
// promoted to one type first, so that an elementwise term and its operands have equal extents.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "lamina/trace/graph/views.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Converts the elements of x. It returns x itself if that has the type already.
LAMINA_ONE_COPY inline Term cast(Term x, ElementType type) {
  if (x.type() == type) return x;
  if (x.primitive() == Primitive::constant && type >= ElementType::i64 && x.type() < type) {
    return full_of_integer(*x.graph, x.extents(), type, x.data().with.number);
  }
  TermData term = reading(Primitive::element, x);
  term.type = type;
  term.with.op = ElementOp::cast;
  return record(*x.graph, term);
}

LAMINA_ONE_COPY inline Term apply(ElementOp op, Term x) {
  TermData term = reading(Primitive::element, x);
  term.with.op = op;
  return record(*x.graph, term);
}

// A TermOrNumber is an operand of the functions below. A number takes the other operand's type.
struct TermOrNumber {
  Term term{};
  double number = 0;

  TermOrNumber(Term given) : term(given) {}
  TermOrNumber(double given) : number(given) {}

  ElementType type() const { return term.exists() ? term.type() : ElementType::boolean; }
  LAMINA_NOINLINE Extents extents() const { return term.exists() ? term.extents() : Extents{}; }
  LAMINA_NOINLINE Term as(TermGraph& graph, const Extents& all, ElementType common) const {
    return term.exists() ? expand(cast(term, common), all) : full(graph, all, common, number);
  }
};

// At least one of the operands must be a term.
LAMINA_ONE_COPY inline Term apply(ElementOp op, TermOrNumber a, TermOrNumber b) {
  TermGraph& graph = *(a.term.exists() ? a : b).term.graph;
  const Extents extents = broadcast(graph.function, a.extents(), b.extents());
  const ElementType type = (std::max)(a.type(), b.type());
  const Term first = a.as(graph, extents, type);
  TermData term = reading(Primitive::element, first, b.as(graph, extents, type));
  term.with.op = op;
  if (op >= ElementOp::less) term.type = ElementType::boolean;
  // As in PyTorch, the sum of two booleans is their logical or.
  if (op == ElementOp::add && type == ElementType::boolean) term.with.op = ElementOp::maximum;
  return record(graph, term);
}

// The condition may have any type, and holds where it is not zero. Two numbers give a real result.
LAMINA_ONE_COPY inline Term where(Term condition, TermOrNumber yes, TermOrNumber no) {
  TermGraph& graph = *condition.graph;
  const Extents extents = broadcast(graph.function, condition.extents(),
                                    broadcast(graph.function, yes.extents(), no.extents()));
  const bool numbers = !yes.term.exists() && !no.term.exists();
  const ElementType type = numbers ? ElementType::real : (std::max)(yes.type(), no.type());
  const Term chosen = expand(cast(condition, ElementType::boolean), extents);
  const Term first = yes.as(graph, extents, type);
  TermData term = reading(Primitive::element, chosen, first, no.as(graph, extents, type));
  term.type = type;
  term.with.op = ElementOp::where;
  return record(graph, term);
}

inline Term operator-(Term x) { return apply(ElementOp::negate, x); }
inline Term operator+(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::add, a, b); }
inline Term operator-(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::subtract, a, b); }
inline Term operator*(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::multiply, a, b); }
inline Term operator/(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::divide, a, b); }
inline Term operator<(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::less, a, b); }
inline Term operator>(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::less, b, a); }
inline Term operator<=(TermOrNumber a, TermOrNumber b) {
  return apply(ElementOp::less_equal, a, b);
}
inline Term operator>=(TermOrNumber a, TermOrNumber b) {
  return apply(ElementOp::less_equal, b, a);
}
inline Term equal(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::equal, a, b); }
inline Term not_equal(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::not_equal, a, b); }
inline Term maximum(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::maximum, a, b); }
inline Term minimum(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::minimum, a, b); }
inline Term pow(TermOrNumber a, TermOrNumber b) { return apply(ElementOp::pow, a, b); }

// These three take and return booleans.
inline Term both(Term a, Term b) { return a * b; }
inline Term either(Term a, Term b) { return maximum(a, b); }
inline Term negation(Term x) { return equal(x, 0); }

inline Term abs(Term x) { return apply(ElementOp::abs, x); }
inline Term sign(Term x) { return apply(ElementOp::sign, x); }
inline Term relu(Term x) { return apply(ElementOp::relu, x); }
inline Term sqrt(Term x) { return apply(ElementOp::sqrt, x); }
inline Term exp(Term x) { return apply(ElementOp::exp, x); }
inline Term expm1(Term x) { return apply(ElementOp::expm1, x); }
inline Term log(Term x) { return apply(ElementOp::log, x); }
inline Term log1p(Term x) { return apply(ElementOp::log1p, x); }
inline Term sin(Term x) { return apply(ElementOp::sin, x); }
inline Term cos(Term x) { return apply(ElementOp::cos, x); }
inline Term tanh(Term x) { return apply(ElementOp::tanh, x); }
inline Term sigmoid(Term x) { return apply(ElementOp::sigmoid, x); }
inline Term erf(Term x) { return apply(ElementOp::erf, x); }
inline Term erfc(Term x) { return apply(ElementOp::erfc, x); }

inline Term square(Term x) { return x * x; }
inline Term reciprocal(Term x) { return 1 / x; }
inline Term rsqrt(Term x) { return 1 / sqrt(x); }
inline Term is_nan(Term x) { return not_equal(x, x); }

// Applies `floor`, `ceil` or `round`, which leave integers as they are.
template <ElementOp Op>
Term rounded(Term x) {
  return x.type() == ElementType::real ? apply(Op, x) : x;
}

// Returns the value of a real constant.
inline double number_in(Term constant) {
  return std::bit_cast<double>(constant.data().with.number);
}

// Raises x to a whole power of at least 1, by repeated squaring.
LAMINA_ONE_COPY inline Term whole_power(Term x, std::int64_t exponent) {
  if (exponent == 1) return x;
  const Term even = square(whole_power(x, exponent / 2));
  return exponent % 2 == 0 ? even : even * x;
}

// Raises real numbers to a fixed power, and uses cheaper operations for the common exponents. As in
// PyTorch, 0.5 and -0.5 use the square root, which differs from `pow` at -0 and at minus infinity.
LAMINA_ONE_COPY inline Term power(Term x, double exponent) {
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  const double size = std::abs(exponent);
  if (size != 1 && size != 2 && size != 3 && size != 4) return pow(x, exponent);
  return whole_power(exponent < 0 ? reciprocal(x) : x, static_cast<std::int64_t>(size));
}

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// Returns minimum(maximum(x, low), high) with PyTorch's gradients, which go to x alone where it
// equals a bound, and to nothing where it is NaN.
LAMINA_ONE_COPY inline Term clamp(Term x, Term low, Term high) {
  if (x.type() != ElementType::real) return minimum(maximum(x, low), high);
  const Term below = x < low;
  const Term above = high < x;
  const Term up_to_high = x <= high;
  if (low.primitive() == Primitive::constant && high.primitive() == Primitive::constant &&
      number_in(low) <= number_in(high)) {
    return where(below, low, where(up_to_high, x, where(above, high, not_a_number)));
  }
  // No condition holds where an operand is NaN, or where x is below two equal bounds.
  Term result = detach(minimum(maximum(x, low), high));
  result = where(both(below, low < high), low, result);
  result = where(both(above, low <= high), high, result);
  const Term crossed = high < low;
  result = where(both(crossed, equal(x, x)), high, result);
  return where(both(up_to_high, low <= x), x, result);
}

// Returns whether an operation's derivative is zero wherever it exists.
constexpr bool is_piecewise_constant(ElementOp op) {
  return op == ElementOp::sign || (op >= ElementOp::floor && op <= ElementOp::round);
}

// Returns the gradient of x, given the gradient dy of y = op(x).
LAMINA_LAZY Term unary_gradient(ElementOp op, Term x, Term y, Term dy) {
  constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;
  switch (op) {
    case ElementOp::negate:
      return -dy;
    case ElementOp::abs:
      return dy * sign(x);
    case ElementOp::relu:
      return where(y <= 0, 0, dy);
    case ElementOp::sqrt:
      return dy / (2 * y);
    case ElementOp::exp:
      return dy * y;
    case ElementOp::expm1:
      return dy * (y + 1);
    case ElementOp::log:
      return dy / x;
    case ElementOp::log1p:
      return dy / (x + 1);
    case ElementOp::sin:
      return dy * cos(x);
    case ElementOp::cos:
      return dy * -sin(x);
    case ElementOp::tanh:
      return dy * (1 - y * y);
    case ElementOp::sigmoid:
      return dy * (y * (1 - y));
    default:
      return dy * ((op == ElementOp::erf ? erf_slope : -erf_slope) * exp(-(x * x)));
  }
}

// Returns the gradient of a if `first` is true, and otherwise that of b, given the gradient dy of
// y = op(a, b). The special cases are PyTorch's.
LAMINA_LAZY Term binary_gradient(ElementOp op, bool first, Term a, Term b, Term y, Term dy) {
  const Term own = first ? a : b;
  const Term other = first ? b : a;
  switch (op) {
    case ElementOp::add:
      return dy;
    case ElementOp::subtract:
      return first ? dy : -dy;
    case ElementOp::multiply:
      return dy * other;
    case ElementOp::divide:
      return first ? dy / b : -dy * (y / b);
    case ElementOp::pow:
      if (first && b.primitive() == Primitive::constant) {
        const double exponent = number_in(b);
        return exponent == 0 ? full_like(a, 0) : dy * (power(a, exponent - 1) * exponent);
      }
      if (!first && a.primitive() == Primitive::constant && number_in(a) > 0) {
        return dy * (y * std::log(number_in(a)));
      }
      if (first) return where(equal(b, 0), 0, dy * (b * pow(a, b - 1)));
      return dy * where(both(equal(a, 0), b >= 0), 0, y * log(a));
    default:
      // A tie between the operands of a maximum or a minimum gives each half of the gradient.
      return where(op == ElementOp::maximum ? own < other : other < own, 0,
                   where(equal(a, b), dy * 0.5, dy));
  }
}

// Returns the gradient of one operand of the elementwise term `node`, whose value is y.
LAMINA_LAZY Term element_gradient(Term node, int operand, Term y, Term dy) {
  const ElementOp op = node.data().with.op;
  const Term first = node.operand(0);
  if (op == ElementOp::where) return operand == 1 ? where(first, dy, 0) : where(first, 0, dy);
  if (count_operands(op) == 1) return unary_gradient(op, first, y, dy);
  return binary_gradient(op, operand == 0, first, node.operand(1), y, dy);
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
