// Does the algebra of sizes on plain lists of monomials, for symbol_table.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "lamina/core/sym_int.hpp"
#include "lamina/core/vectors.hpp"

namespace lamina::inline LAMINA_ISA::detail {

using Monomials = std::vector<Monomial>;

// Returns all the terms of a size that are not zero. Those with symbols come first.
LAMINA_LAZY Monomials monomials_of(const SymInt& size) {
  Monomials all = size.has_symbols() ? copy_of(size.rest->monomials) : Monomials{};
  std::uint16_t power = 2;
  for (const Index coefficient : {size.quadratic, size.linear, size.constant}) {
    if (coefficient != 0) push_back(all, {{}, power, coefficient});
    --power;
  }
  return all;
}

// Sorts the monomials and adds up those that are alike. The terms that have no symbol are then
// removed from the list, and returned.
LAMINA_LAZY SymInt take_terms_without_symbols(Monomials& monomials) {
  std::sort(monomials.begin(), monomials.end(), std::greater<>{});
  SymInt plain;
  Monomials kept;
  for (const Monomial& next : monomials) {
    if (next.factors[0] == 0) {
      Index& with_batch = next.batch_power == 1 ? plain.linear : plain.quadratic;
      (next.batch_power == 0 ? plain.constant : with_batch) += next.coefficient;
    } else if (!kept.empty() && kept.back().factors == next.factors &&
               kept.back().batch_power == next.batch_power) {
      kept.back().coefficient += next.coefficient;
    } else {
      push_back(kept, next);
    }
  }
  std::erase_if(kept, [](const Monomial& monomial) { return monomial.coefficient == 0; });
  monomials.swap(kept);
  return plain;
}

LAMINA_LAZY Monomials product_of(const Monomials& left, const Monomials& right) {
  Monomials products;
  for (const Monomial& a : left) {
    for (const Monomial& b : right) {
      std::array<std::uint16_t, 2 * Monomial{}.factors.size()> both{};
      std::merge(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                 both.begin(), std::greater<>{});
      Monomial product{.batch_power = static_cast<std::uint16_t>(a.batch_power + b.batch_power),
                       .coefficient = a.coefficient * b.coefficient};
      if (both[product.factors.size()] != 0) fail("a value has too many dynamic axes");
      std::copy_n(both.begin(), product.factors.size(), product.factors.begin());
      push_back(products, product);
    }
  }
  return products;
}

// Returns the monomial that gives `a` when it is multiplied by `b`, or zero if there is none.
LAMINA_LAZY Monomial quotient_of(const Monomial& a, const Monomial& b) {
  if (a.coefficient % b.coefficient != 0 || a.batch_power < b.batch_power) return {};
  Monomial quotient{.batch_power = static_cast<std::uint16_t>(a.batch_power - b.batch_power),
                    .coefficient = a.coefficient / b.coefficient};
  std::size_t matched = 0;
  std::size_t kept = 0;
  for (const std::uint16_t factor : a.factors) {
    if (factor == b.factors[matched]) {
      ++matched;
    } else {
      quotient.factors[kept++] = factor;
    }
  }
  return matched == b.factors.size() || b.factors[matched] == 0 ? quotient : Monomial{};
}

// Divides a sum that must be zero by the number, the symbols and the power of the batch size that
// all its monomials share. None of those is zero for a batch that runs.
LAMINA_LAZY void cancel_common_factors(Monomials& equation) {
  if (equation.empty()) return;
  const Monomial first = equation[0];
  for (const std::uint16_t factor : first.factors) {
    const auto has_it = [&](const Monomial& monomial) {
      return std::count(monomial.factors.begin(), monomial.factors.end(), factor) > 0;
    };
    if (factor == 0 || !std::all_of(equation.begin(), equation.end(), has_it)) continue;
    for (Monomial& monomial : equation) {
      *std::find(monomial.factors.begin(), monomial.factors.end(), factor) = 0;
      std::sort(monomial.factors.begin(), monomial.factors.end(), std::greater<>{});
    }
  }
  Index divisor = 0;
  std::uint16_t power = first.batch_power;
  for (const Monomial& monomial : equation) {
    divisor = std::gcd(divisor, monomial.coefficient);
    power = (std::min)(power, monomial.batch_power);
  }
  for (Monomial& monomial : equation) {
    monomial.coefficient /= (std::max)(divisor, Index{1});
    monomial.batch_power = static_cast<std::uint16_t>(monomial.batch_power - power);
  }
}

// Returns the position of the first monomial that a sum which must be zero can be solved for, or
// the sum's size if there is none. Such a monomial is plus or minus one symbol that appears nowhere
// else. No symbol may come to depend on the batch size.
LAMINA_LAZY std::size_t solvable_monomial(const Monomials& equation) {
  for (const Monomial& monomial : equation) {
    if (monomial.batch_power > 0) return equation.size();
  }
  for (std::size_t i = 0; i < equation.size(); ++i) {
    const Monomial& candidate = equation[i];
    Index uses = 0;
    for (const Monomial& other : equation) {
      uses += std::count(other.factors.begin(), other.factors.end(), candidate.factors[0]);
    }
    const bool is_unit = candidate.coefficient == 1 || candidate.coefficient == -1;
    if (is_unit && uses == 1 && candidate.factors[0] != 0 && candidate.factors[1] == 0) return i;
  }
  return equation.size();
}

// Returns text such as "2 batch length0 - 1". `name_of(number)` gives the name of a symbol.
LAMINA_LAZY std::string polynomial_text(const Monomials& monomials, const auto& name_of) {
  std::string words;
  for (const Monomial& monomial : monomials) {
    std::string factors;
    if (monomial.batch_power > 0) factors = monomial.batch_power == 1 ? " batch" : " batch^2";
    for (const std::uint16_t factor : monomial.factors) {
      if (factor != 0) append(factors, text(' ', name_of(factor - 1U)));
    }
    const bool negative = monomial.coefficient < 0;
    const Index size = negative ? -monomial.coefficient : monomial.coefficient;
    if (!words.empty()) append(words, negative ? " - " : " + ");
    if (words.empty() && negative) append(words, "-");
    append(words, size == 1 && !factors.empty() ? factors.substr(1) : text(size, factors));
  }
  return words.empty() ? "0" : words;
}

}  // namespace lamina::inline LAMINA_ISA::detail
