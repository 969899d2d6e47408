// Defines the sizes that a graph and a plan are written in. One plan suits every batch size and
// every value of the inputs' dynamic extents. So an extent, a stride or an offset in it is a
// polynomial, as a SymInt is in PyTorch, and becomes a number only when a batch arrives.
//
// The polynomial's variables are the batch size and some "symbols". A symbol is a dynamic extent of
// an input, or a quotient or a minimum of other sizes. Only a network with dynamic extents has any.
// They are reached through the interface `Symbols`, so other programs do not compile its
// implementation (symbol_table.hpp).
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// An InputExtents is what a batch says about its own size. `lengths` lists the dynamic extents of
// one sample: those of the first input in the order of its axes, then those of the next.
struct InputExtents {
  InputExtents(Index count = 0) : samples(count) {}
  InputExtents(Index count, std::span<const Index> extents) : samples(count), lengths(extents) {}

  Index samples;
  std::span<const Index> lengths;
};

// A Sizes gives a number to the batch size and to each symbol.
struct Sizes {
  constexpr Sizes(Index samples, const Index* values = nullptr) : batch(samples), symbols(values) {}

  Index batch;
  const Index* symbols;
};

class Symbols;

// A Monomial is the product of a coefficient, a power of the batch size and some symbols.
struct Monomial {
  // These are the symbols' numbers plus one, from the highest to the lowest, and then zeros.
  std::array<std::uint16_t, 7> factors{};
  std::uint16_t batch_power = 0;
  Index coefficient = 0;

  auto operator<=>(const Monomial&) const = default;
};

// A Polynomial is a sum of monomials that each have a symbol. Its table owns it, and has only one
// copy of each, so two are equal if their addresses are.
struct Polynomial {
  std::vector<Monomial> monomials;
  Symbols* table = nullptr;
  int lowest_batch_power = 0;
  int highest_batch_power = 0;
  // This is the polynomial's share of `SymInt::estimate`.
  double estimate = 0;

  template <class Number>
  LAMINA_ONE_COPY Number at(Number batch, const auto& value_of) const {
    Number total = 0;
    for (const Monomial& monomial : monomials) {
      auto product = static_cast<Number>(monomial.coefficient);
      for (int i = 0; i < monomial.batch_power; ++i) product *= batch;
      for (const std::uint16_t factor : monomial.factors) {
        if (factor == 0) break;
        product *= value_of(factor - 1);
      }
      total += product;
    }
    return total;
  }
};

// A SymInt is the number `constant + linear * B + quadratic * B * B + rest`, where B is the batch
// size. The square arises when every sample is compared with every other.
struct SymInt {
  Index constant = 0;
  Index linear = 0;
  Index quadratic = 0;
  const Polynomial* rest = nullptr;

  constexpr SymInt(Index number = 0) : constant(number) {}
  constexpr SymInt(Index alone, Index times_batch, Index times_square)
      : constant(alone), linear(times_batch), quadratic(times_square) {}

  static constexpr SymInt batch() { return {0, 1, 0}; }

  constexpr Index at(const Sizes& sizes) const {
    const Index known = constant + sizes.batch * (linear + sizes.batch * quadratic);
    return rest == nullptr ? known : known + rest_at(sizes);
  }

  // Returns the highest power of the batch size.
  constexpr int degree() const {
    const int own = quadratic != 0 ? 2 : int{linear != 0};
    return rest != nullptr && rest->highest_batch_power > own ? rest->highest_batch_power : own;
  }
  constexpr bool has_batch() const { return degree() > 0; }
  constexpr bool has_symbols() const { return rest != nullptr; }
  constexpr bool is_static() const { return linear == 0 && quadratic == 0 && rest == nullptr; }
  // Returns whether the number is in proportion to the batch size.
  constexpr bool is_per_sample() const {
    return constant == 0 && degree() == 1 && (rest == nullptr || rest->lowest_batch_power == 1);
  }
  // Returns the number for a batch of one sample.
  SymInt per_sample() const;
  // Returns the number as a `Shape` would hold it, which is `dynamic` unless it is static.
  constexpr Index as_extent() const { return is_static() ? constant : dynamic; }

  static constexpr Index large_batch = Index{1} << 12;
  // Returns the number for a large batch of long inputs, by which sizes can be ordered.
  double estimate() const {
    const Index known = constant + large_batch * (linear + large_batch * quadratic);
    return static_cast<double>(known) + (rest == nullptr ? 0 : rest->estimate);
  }

 private:
  LAMINA_ONE_COPY Index rest_at(const Sizes& sizes) const {
    if (sizes.symbols == nullptr) fail("this needs a network whose inputs have static shapes");
    return rest->at(sizes.batch, [&](int symbol) { return sizes.symbols[symbol]; });
  }
};

// A Symbols holds the symbols of one graph, and its guards, which are the conditions that the
// inputs' extents must meet. The functions below this class are the way to use most of it.
class Symbols {
 public:
  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;
  virtual ~Symbols() = default;

  // Returns entry number `position` of a batch's `InputExtents::lengths`.
  virtual SymInt length(std::size_t position) = 0;

  virtual SymInt add(const SymInt& a, const SymInt& b, Index sign_of_b) = 0;
  virtual SymInt multiply(const SymInt& a, const SymInt& b) = 0;
  virtual SymInt quotient(const SymInt& a, Index divisor) = 0;
  virtual SymInt exact_quotient(const SymInt& a, const SymInt& b) = 0;
  virtual SymInt minimum(const SymInt& a, const SymInt& b) = 0;
  virtual SymInt per_sample(const SymInt& a) = 0;
  virtual bool agree(const SymInt& a, const SymInt& b, std::string_view who) = 0;
  // If `what` is empty, the two sizes must be equal.
  virtual void require_at_least(const SymInt& a, const SymInt& least, std::string_view who,
                                std::string_view what) = 0;
  // Returns whether two different polynomials are equal because of what `agree` has found.
  virtual bool are_equal(const SymInt& a, const SymInt& b) = 0;
  // Returns whether a size changes with entry number `position` of the lengths.
  virtual bool depends_on(const SymInt& a, std::size_t position) const = 0;
  // Returns a size with `value` in place of that length, wherever it is a factor.
  virtual SymInt with_length(const SymInt& a, std::size_t position, const SymInt& value) = 0;
  virtual std::string describe(const SymInt& a) const = 0;

  // Returns a copy of a list of extents that lives as long as this object.
  virtual std::span<const SymInt> keep(std::span<const SymInt> extents) = 0;

  // Fills `values` with the value of each symbol for a batch. It allocates only if `values` is too
  // short. With `check`, it throws if the batch has samples and breaks a guard. A length of
  // `dynamic` is not known yet, and its guards are skipped.
  virtual void resolve(const InputExtents& batch, std::vector<Index>& values, bool check) const = 0;

  // This is true if `agree` has replaced a symbol since the graph was started. The graph must then
  // be written again, so that equal sizes are the same polynomial.
  bool has_replaced = false;
  // This is true if the last length counts a step's new positions, and belongs to no input.
  bool has_step = false;
  // This is the path of the layer that is being written, or null if the graph is complete.
  const std::string* path = nullptr;
};

// Returns the table of whichever size has symbols, or null.
constexpr Symbols* symbols_of(const SymInt& a, const SymInt& b) {
  if (a.rest != nullptr) return a.rest->table;
  return b.rest != nullptr ? b.rest->table : nullptr;
}

inline SymInt SymInt::per_sample() const {
  return rest == nullptr ? SymInt{at(1)} : rest->table->per_sample(*this);
}

LAMINA_NOINLINE constexpr bool operator==(const SymInt& a, const SymInt& b) {
  if (a.constant == b.constant && a.linear == b.linear && a.quadratic == b.quadratic &&
      a.rest == b.rest) {
    return true;
  }
  Symbols* const table = symbols_of(a, b);
  return table != nullptr && table->has_replaced && table->are_equal(a, b);
}

LAMINA_NOINLINE constexpr SymInt operator+(const SymInt& a, const SymInt& b) {
  if (Symbols* const table = symbols_of(a, b)) return table->add(a, b, 1);
  return {a.constant + b.constant, a.linear + b.linear, a.quadratic + b.quadratic};
}

LAMINA_NOINLINE constexpr SymInt operator-(const SymInt& a, const SymInt& b) {
  if (Symbols* const table = symbols_of(a, b)) return table->add(a, b, -1);
  return {a.constant - b.constant, a.linear - b.linear, a.quadratic - b.quadratic};
}

LAMINA_NOINLINE constexpr SymInt operator*(const SymInt& a, const SymInt& b) {
  if (a.degree() + b.degree() > 2) fail("a value can have the batch on two of its axes at most");
  if (Symbols* const table = symbols_of(a, b)) return table->multiply(a, b);
  return {a.constant * b.constant, a.constant * b.linear + a.linear * b.constant,
          a.constant * b.quadratic + a.linear * b.linear + a.quadratic * b.constant};
}

// Divides by a positive number, and rounds towards minus infinity.
constexpr Index floor_divide(Index a, Index divisor) {
  return a / divisor - Index{a % divisor < 0};
}

// These round a quotient down and up. The terms that have the batch size in them are each rounded
// down alone, so a caller must check that it gets such a number back when it multiplies.
LAMINA_NOINLINE constexpr SymInt floor_divide(const SymInt& a, Index divisor) {
  if (a.has_symbols()) return a.rest->table->quotient(a, divisor);
  return {floor_divide(a.constant, divisor), a.linear / divisor, a.quadratic / divisor};
}
constexpr SymInt divide_up(const SymInt& a, Index divisor) {
  return floor_divide(a + (divisor - 1), divisor);
}

// Returns the size that gives `a` when it is multiplied by `b`, or 0 if there is none. Neither may
// depend on the batch size.
LAMINA_NOINLINE constexpr SymInt exact_quotient(const SymInt& a, const SymInt& b) {
  if (Symbols* const table = symbols_of(a, b)) return table->exact_quotient(a, b);
  return b.constant != 0 && a.constant % b.constant == 0 ? a.constant / b.constant : 0;
}

// These two take sizes that do not depend on the batch size.
LAMINA_NOINLINE constexpr SymInt smaller_of(const SymInt& a, const SymInt& b) {
  if (Symbols* const table = symbols_of(a, b)) return table->minimum(a, b);
  return a.constant < b.constant ? a : b;
}
constexpr SymInt larger_of(const SymInt& a, const SymInt& b) { return a + b - smaller_of(a, b); }

// Returns whether two extents can be equal. If that depends on the inputs, they compare as equal
// from now on, and a batch for which they are not is refused with an error that names `who`.
inline bool agree(const SymInt& a, const SymInt& b, std::string_view who) {
  Symbols* const table = symbols_of(a, b);
  return a == b || (table != nullptr && table->agree(a, b, who));
}

// Does what `agree` does, and also takes an equation that cannot be solved for a symbol, such as
// H W = 2 floor(H W / 2). That is still checked for each batch, but its sides stay different.
LAMINA_ONE_COPY inline bool require_equal(const SymInt& a, const SymInt& b, std::string_view who) {
  if (agree(a, b, who)) return true;
  const SymInt gap = a - b;
  if (!gap.has_symbols() || a.degree() != b.degree()) return false;
  // A sum of terms that all have one sign is never zero.
  bool rises = gap.constant > 0 || gap.linear > 0 || gap.quadratic > 0;
  bool falls = gap.constant < 0 || gap.linear < 0 || gap.quadratic < 0;
  for (const Monomial& monomial : gap.rest->monomials) {
    (monomial.coefficient > 0 ? rises : falls) = true;
  }
  if (!rises || !falls) return false;
  gap.rest->table->require_at_least(a, b, who, {});
  return true;
}

// Returns whether a size can be at least `least`. If that depends on the inputs, a batch for which
// it is not is refused with the error "WHO needs WHAT of at least LEAST, but got SIZE".
inline bool require_at_least(const SymInt& size, const SymInt& least, std::string_view who,
                             std::string_view what) {
  const SymInt spare = size - least;
  if (!spare.has_symbols()) return spare.constant >= 0 && spare.linear >= 0 && spare.quadratic >= 0;
  spare.rest->table->require_at_least(size, least, who, what);
  return true;
}

}  // namespace lamina::inline LAMINA_ISA::detail
