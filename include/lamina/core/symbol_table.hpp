// Implements the symbols and the guards of a network with dynamic extents (sym_int.hpp).
//
// The planner compares sizes as polynomials, so extents that must be equal have to be the same
// polynomial. When a layer needs two to agree, the table records a guard, solves the equation for
// one symbol, and replaces that symbol from then on. A mask's length becomes that of its tokens,
// and a U-Net's height H becomes 2 * floor(H / 2). The graph is then written again.
//
// A replaced symbol still gets its own value from each batch, which is how its guard is checked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <limits>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/polynomials.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The class is a template only so that a program with static shapes does not compile it.
template <int... Lazy>
class SymbolTable final : public Symbols {
 public:
  SymInt length(std::size_t position) override {
    return symbol({.kind = Symbol::Kind::length, .number = static_cast<Index>(position)});
  }

  SymInt add(const SymInt& a, const SymInt& b, Index sign_of_b) override {
    Monomials sum = monomials_of<Lazy...>(a);
    for (Monomial monomial : monomials_of<Lazy...>(b)) {
      monomial.coefficient *= sign_of_b;
      push_back(sum, monomial);
    }
    return intern(std::move(sum));
  }

  SymInt multiply(const SymInt& a, const SymInt& b) override {
    if (a.is_static() && a.constant == 1) return b;
    if (b.is_static() && b.constant == 1) return a;
    return intern(product_of<Lazy...>(monomials_of<Lazy...>(a), monomials_of<Lazy...>(b)));
  }

  // Whatever divides exactly is taken out, so that equal quotients get the same symbol.
  SymInt quotient(const SymInt& a, Index divisor) override {
    Monomials whole;
    Monomials remainder;
    for (const Monomial& monomial : monomials_of<Lazy...>(replaced(a))) {
      const Index times = floor_divide(monomial.coefficient, divisor);
      push_back(whole, {monomial.factors, monomial.batch_power, times});
      if (monomial.batch_power > 0) continue;
      push_back(remainder, {monomial.factors, 0, monomial.coefficient - times * divisor});
    }
    const SymInt left = intern(std::move(remainder));
    const SymInt exact = intern(std::move(whole));
    if (left.is_static()) return exact;
    return exact + symbol({.kind = Symbol::Kind::quotient, .first = left, .number = divisor});
  }

  // This is long division. It relies on the highest monomial of each size coming first.
  SymInt exact_quotient(const SymInt& a, const SymInt& b) override {
    SymInt total = 0;
    for (SymInt left = a; left != 0 && b != 0; left = a - total * b) {
      const Monomial next =
          quotient_of<Lazy...>(monomials_of<Lazy...>(left)[0], monomials_of<Lazy...>(b)[0]);
      if (next.coefficient == 0) return 0;
      total = total + intern({next});
    }
    return total;
  }

  SymInt minimum(const SymInt& a, const SymInt& b) override {
    const SymInt gap = replaced(a - b);
    if (gap.is_static()) return gap.constant < 0 ? a : b;
    return symbol({.kind = Symbol::Kind::minimum, .first = replaced(a), .second = replaced(b)});
  }

  SymInt per_sample(const SymInt& a) override {
    Monomials monomials = monomials_of<Lazy...>(a);
    for (Monomial& monomial : monomials) monomial.batch_power = 0;
    return intern(std::move(monomials));
  }

  bool agree(const SymInt& a, const SymInt& b, std::string_view who) override {
    if (path == nullptr) return false;
    Monomials equation = monomials_of<Lazy...>(replaced(a - b));
    cancel_common_factors<Lazy...>(equation);
    const std::size_t solved = solvable_monomial<Lazy...>(equation);
    if (solved == equation.size()) return false;
    const Monomial unknown = std::exchange(equation[solved], Monomial{});
    Symbol& old = symbols_[unknown.factors[0] - 1U];
    old.replacement = intern(std::move(equation)) * -unknown.coefficient;
    old.is_replaced = has_replaced = true;
    push_back(guards_, Guard{a, b, subject(who), {}});
    return true;
  }

  void require_at_least(const SymInt& a, const SymInt& least, std::string_view who,
                        std::string_view what) override {
    const bool known = std::any_of(guards_.begin(), guards_.end(), [&](const Guard& guard) {
      return guard.what.empty() == what.empty() && guard.first == a && guard.second == least;
    });
    if (!known && path != nullptr) push_back(guards_, Guard{a, least, subject(who), text(what)});
  }

  bool are_equal(const SymInt& a, const SymInt& b) override {
    const SymInt gap = replaced(a - b);
    return gap.is_static() && gap.constant == 0;
  }

  bool depends_on(const SymInt& a, std::size_t position) const override {
    if (!a.has_symbols()) return false;
    for (const Monomial& monomial : a.rest->monomials) {
      for (const std::uint16_t factor : monomial.factors) {
        if (factor == 0) break;
        const Symbol& one = symbols_[factor - 1U];
        if (one.kind == Symbol::Kind::length && to_size(one.number) == position) return true;
        if (depends_on(one.first, position) || depends_on(one.second, position)) return true;
      }
    }
    return false;
  }

  SymInt with_length(const SymInt& a, std::size_t position, const SymInt& value) override {
    return substituted(a, [&](const Symbol& one, std::uint16_t factor) {
      const bool wanted = one.kind == Symbol::Kind::length && to_size(one.number) == position;
      return wanted ? value : alone(factor);
    });
  }

  std::string describe(const SymInt& a) const override {
    return polynomial_text<Lazy...>(monomials_of<Lazy...>(a), [this](std::size_t number) {
      const Symbol& one = symbols_[number];
      if (one.kind == Symbol::Kind::length) return text("length", one.number);
      if (one.kind == Symbol::Kind::quotient) {
        return text("floor((", describe(one.first), ") / ", one.number, ')');
      }
      return text("min(", describe(one.first), ", ", describe(one.second), ')');
    });
  }

  std::span<const SymInt> keep(std::span<const SymInt> extents) override {
    return kept_.emplace_front(extents.begin(), extents.end());
  }

  void resolve(const InputExtents& batch, std::vector<Index>& values, bool check) const override {
    if (values.size() < symbols_.size()) values = vector_of<Index>(symbols_.size());
    const Sizes sizes{batch.samples, values.data()};
    for (std::size_t i = 0; i < symbols_.size(); ++i) values[i] = symbols_[i].at(batch, sizes);
    if (!check || batch.samples == 0) return;
    const std::span<const Index> lengths = batch.lengths;
    const std::size_t open =
        to_size(std::find(lengths.begin(), lengths.end(), dynamic) - lengths.begin());
    // An error lists only the extents that the caller has given.
    std::span<const Index> given = lengths;
    if (has_step && !given.empty()) given = given.first(given.size() - 1);
    if (open == 0 && !given.empty()) given = given.subspan(1);
    for (const Index one : lengths) {
      if (one == 0) fail("each dynamic extent of an input must be 1 or more, not ", given);
    }
    for (const Guard& guard : guards_) {
      const bool waits = open < lengths.size() &&
                         (depends_on(guard.first, open) || depends_on(guard.second, open));
      if (!waits) guard.check(sizes, given);
    }
  }

 private:
  struct Symbol {
    enum class Kind : std::uint8_t { length, quotient, minimum };

    Kind kind{};
    // These are the operands of a minimum. A quotient has only the first.
    SymInt first{};
    SymInt second{};
    // This is a length's position, or a quotient's divisor.
    Index number = 0;
    bool is_replaced = false;
    SymInt replacement{};
    // This is the symbol's value for the long inputs of `SymInt::estimate`.
    double estimate = 0;

    double for_long_inputs() const {
      if (kind == Kind::quotient) return first.estimate() / static_cast<double>(number);
      return kind == Kind::minimum ? (std::min)(first.estimate(), second.estimate()) : 0x1p20;
    }

    Index at(const InputExtents& batch, const Sizes& sizes) const {
      if (kind == Kind::quotient) return floor_divide(first.at(sizes), number);
      if (kind == Kind::minimum) return (std::min)(first.at(sizes), second.at(sizes));
      if (number >= std::ssize(batch.lengths)) fail("this needs inputs with static shapes");
      return batch.lengths[to_size(number)];
    }
  };

  // A guard needs `first` to equal `second`, or to be at least that if `what` is not empty.
  struct Guard {
    SymInt first;
    SymInt second;
    std::string who;
    std::string what;

    void check(const Sizes& sizes, std::span<const Index> lengths) const {
      const Index a = first.at(sizes);
      const Index b = second.at(sizes);
      if (what.empty() ? a == b : a >= b) return;
      const std::string need = what.empty() ? text("extents that agree, but got ", a, " and ", b)
                                            : text(what, " of at least ", b, ", but got ", a);
      fail(who, " needs ", need, ". The dynamic extents of the inputs are ", lengths);
    }
  };

  std::string subject(std::string_view who) const {
    return path->empty() ? text(who) : text(who, " (layer \"", *path, "\")");
  }

  // Returns the value of the symbol with this definition, which is added if it is new.
  SymInt symbol(const Symbol& wanted) {
    const auto found = std::find_if(symbols_.begin(), symbols_.end(), [&](const Symbol& old) {
      return old.kind == wanted.kind && old.number == wanted.number && old.first == wanted.first &&
             old.second == wanted.second;
    });
    const std::size_t number = to_size(found - symbols_.begin());
    if (number == symbols_.size()) {
      if (number == (std::numeric_limits<std::uint16_t>::max)()) fail("too many dynamic sizes");
      push_back(symbols_, wanted);
      symbols_.back().estimate = wanted.for_long_inputs();
    }
    return replaced(alone(static_cast<std::uint16_t>(number + 1)));
  }

  SymInt alone(std::uint16_t factor) { return intern({Monomial{{factor}, 0, 1}}); }

  // Returns a size without the symbols that have been replaced.
  SymInt replaced(const SymInt& size) {
    return substituted(size, [this](const Symbol& one, std::uint16_t factor) -> SymInt {
      return one.is_replaced ? replaced(one.replacement) : alone(factor);
    });
  }

  // Returns a size with value_of(symbol, factor) in place of each symbol.
  SymInt substituted(const SymInt& size, const auto& value_of) {
    SymInt total{size.constant, size.linear, size.quadratic};
    if (!size.has_symbols()) return total;
    for (const Monomial& monomial : size.rest->monomials) {
      SymInt product = intern({Monomial{{}, monomial.batch_power, monomial.coefficient}});
      for (const std::uint16_t factor : monomial.factors) {
        if (factor == 0) break;
        product = product * value_of(symbols_[factor - 1U], factor);
      }
      total = total + product;
    }
    return total;
  }

  // Returns the SymInt for a sum of monomials. Threads may plan one complete graph at once, so this
  // takes a lock. Nothing else in the table changes by then.
  SymInt intern(Monomials monomials) {
    SymInt size = take_terms_without_symbols<Lazy...>(monomials);
    if (monomials.empty()) return size;
    const std::lock_guard lock{mutex_};
    Polynomial& stored = polynomials_[monomials];
    if (stored.table == nullptr) {
      const auto [lowest, highest] = std::minmax_element(
          monomials.begin(), monomials.end(),
          [](const Monomial& a, const Monomial& b) { return a.batch_power < b.batch_power; });
      stored = Polynomial{monomials, this, lowest->batch_power, highest->batch_power};
      stored.estimate = stored.at(double{SymInt::large_batch},
                                  [this](int one) { return symbols_[to_size(one)].estimate; });
    }
    size.rest = &stored;
    return size;
  }

  std::vector<Symbol> symbols_;
  std::vector<Guard> guards_;
  std::forward_list<std::vector<SymInt>> kept_;
  std::map<Monomials, Polynomial> polynomials_;
  std::mutex mutex_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
