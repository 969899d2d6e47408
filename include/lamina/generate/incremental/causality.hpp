// Proves that a mask, or a matrix of attention scores or weights, hides later positions. That lets
// a Generator take a model whose mask is computed with `tril` or from `positions`, as a sliding
// window or a relative bias is, and attention that is written by hand with `matmul` and `softmax`.
//
// The proof works out bounds on the elements above the diagonal, where the key's position K is
// greater than the query's position Q.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <tuple>

#include "lamina/generate/incremental/whole_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// These elements equal `query * Q + key * K` plus a number from `low` to `high`.
struct Bounds {
  static constexpr double infinity = std::numeric_limits<double>::infinity();
  // Models hide a score with minus infinity, or with a number as far below zero as this.
  static constexpr double hidden = -1e4;

  double low = -infinity;
  double high = infinity;
  double query = 0;
  double key = 0;

  static Bounds exactly(double number) { return {number, number}; }

  // Returns bounds that do not mention the positions.
  Bounds range() const {
    if (query + key != 0) return {};
    if (key == 0) return *this;
    return key > 0 ? Bounds{low + key, infinity} : Bounds{-infinity, high + key};
  }
  bool is_number() const { return low == high && query == 0 && key == 0; }
  bool is_zero() const { return is_number() && low == 0; }
  bool is_hidden() const { return range().high <= hidden; }

  Bounds times(double factor) const {
    if (factor == 0) return exactly(0);
    const auto [lowest, highest] = std::minmax({low * factor, high * factor});
    return {lowest, highest, query * factor, key * factor};
  }

  // Returns the bounds of a sum. A real score is taken to stay hidden when a bias or another score
  // is added to it, unless that has a known limit, which can then be checked.
  Bounds plus(const Bounds& b, bool is_real) const {
    if (is_real && is_hidden() && b.range().high == infinity) return {-infinity, range().high};
    if (is_real && b.is_hidden() && range().high == infinity) return {-infinity, b.range().high};
    return {low + b.low, high + b.high, query + b.query, key + b.key};
  }
};

// Returns the bounds of an elementwise function of two operands, other than a sum or a difference.
LAMINA_LAZY Bounds bounds_of(ElementOp op, const Bounds& a, const Bounds& b) {
  const auto truth = [](bool always, bool never) {
    return Bounds{always ? 1.0 : 0.0, never ? 0.0 : 1.0};
  };
  const Bounds x = a.range();
  const Bounds y = b.range();
  const Bounds gap =
      Bounds{a.low - b.high, a.high - b.low, a.query - b.query, a.key - b.key}.range();
  const bool differ = gap.low > 0 || gap.high < 0;
  switch (op) {
    case ElementOp::multiply:
      if (a.is_number()) return b.times(a.low);
      return b.is_number() ? a.times(b.low) : Bounds{};
    case ElementOp::divide:
      if (a.is_zero() && !b.is_number()) return a;
      return b.is_number() && b.low != 0 ? a.times(1 / b.low) : Bounds{};
    case ElementOp::maximum:
      return {(std::max)(x.low, y.low), (std::max)(x.high, y.high)};
    case ElementOp::minimum:
      return {(std::min)(x.low, y.low), (std::min)(x.high, y.high)};
    case ElementOp::less:
      return truth(gap.high < 0, gap.low >= 0);
    case ElementOp::less_equal:
      return truth(gap.high <= 0, gap.low > 0);
    case ElementOp::equal:
      return truth(gap.is_zero(), differ);
    case ElementOp::not_equal:
      return truth(differ, gap.is_zero());
    default:
      return {};
  }
}

template <int... Lazy>
class Causality {
 public:
  // With `on_diagonal`, the bounds are instead those of the elements where K equals Q.
  Causality(const WholeGraph<Lazy...>& whole, bool on_diagonal)
      : whole_(whole), on_diagonal_(on_diagonal) {}

  // Returns the bounds of a value's elements above the diagonal of these two axes.
  Bounds above_diagonal(std::size_t value, int query, int key, int depth = 0) {
    const auto [known, is_new] = found_.try_emplace(std::tuple{value, query, key});
    // A mask is a short formula, so the search need not follow the scores back through the network.
    if (!is_new || depth > 64) return known->second;
    Bounds bounds = derive(value, query, key, depth + 1);
    if (whole_.terms[value].type == ElementType::boolean) {
      bounds = {(std::max)(bounds.range().low, 0.0), (std::min)(bounds.range().high, 1.0)};
    }
    return known->second = bounds;
  }

 private:
  // This stands for an axis along which a value is broadcast.
  static constexpr int absent = -1;

  Bounds derive(std::size_t value, int query, int key, int depth) {
    const TermData term = whole_.terms[value];
    const std::vector<std::size_t> operands = whole_.operands_of(value);
    const auto operand = [&](std::size_t i) {
      return above_diagonal(operands[i], query, key, depth);
    };
    switch (term.primitive) {
      case Primitive::constant:
        return Bounds::exactly(term.type == ElementType::real
                                   ? number_in(Term{&whole_.terms, value})
                                   : static_cast<double>(term.with.number));
      case Primitive::positions:
        if (term.with.axis != query && term.with.axis != key) return {};
        return on_diagonal_ || term.with.axis == query ? Bounds{0, 0, 1, 0} : Bounds{0, 0, 0, 1};
      case Primitive::element:
        return of_element(term, operand);
      case Primitive::softmax:
        return term.with.axis == key && operand(0).is_hidden() ? Bounds::exactly(0) : Bounds{};
      case Primitive::slice: {
        const bool keeps_positions = term.with.start == 0 && term.with.step == 1;
        const bool along = term.with.axis == query || term.with.axis == key;
        return keeps_positions || !along ? operand(0) : Bounds{};
      }
      case Primitive::reshape:
      case Primitive::permute:
      case Primitive::expand:
      case Primitive::detach: {
        const Extents from = whole_.terms[operands[0]].extents;
        return above_diagonal(operands[0], axis_in_operand(term, from, query),
                              axis_in_operand(term, from, key), depth);
      }
      default:
        return {};
    }
  }

  static Bounds of_element(const TermData& term, const auto& operand) {
    const ElementOp op = term.with.op;
    if (op == ElementOp::negate) return operand(0).times(-1);
    if (op == ElementOp::exp) return operand(0).is_hidden() ? Bounds::exactly(0) : Bounds{};
    if (op == ElementOp::log) {
      return operand(0).is_zero() ? Bounds::exactly(-Bounds::infinity) : Bounds{};
    }
    if (op == ElementOp::cast) {
      const Bounds x = operand(0);
      if (term.type == ElementType::real || x.is_zero()) return x;
      if (term.type == ElementType::boolean) return bounds_of(ElementOp::not_equal, x, {0, 0});
      return x.is_number() && x.low == 1 ? x : Bounds{};
    }
    if (op == ElementOp::add || op == ElementOp::subtract) {
      return operand(0).plus(operand(1).times(op == ElementOp::add ? 1 : -1),
                             term.type == ElementType::real);
    }
    if (op == ElementOp::divide && term.type != ElementType::real) return {};
    if (op != ElementOp::where) {
      return count_operands(op) == 2 ? bounds_of(op, operand(0), operand(1)) : Bounds{};
    }
    const Bounds condition = operand(0);
    if (condition.is_number()) return operand(condition.is_zero() ? 2 : 1);
    const Bounds a = operand(1).range();
    const Bounds b = operand(2).range();
    return {(std::min)(a.low, b.low), (std::max)(a.high, b.high)};
  }

  // Returns the axis of a view's operand that an axis of the view runs along.
  static int axis_in_operand(const TermData& view, const Extents& from, int axis) {
    if (axis == absent) return absent;
    if (view.primitive == Primitive::permute) return view.with.order[axis];
    if (view.primitive != Primitive::reshape) return from[axis] == 1 ? absent : axis;
    for (int other = 0; other < from.rank; ++other) {
      if (from[other] == view.extents[axis] &&
          product(from, other + 1) == product(view.extents, axis + 1)) {
        return other;
      }
    }
    return absent;
  }

  const WholeGraph<Lazy...>& whole_;
  bool on_diagonal_;
  std::map<std::tuple<std::size_t, int, int>, Bounds> found_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
