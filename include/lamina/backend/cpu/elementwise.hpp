// Runs the functors that all devices share, a packet at a time, and sums their results.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <type_traits>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/special_functions.hpp"
#include "lamina/backend/operations.hpp"
#include "lamina/backend/scoring.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// A packet of an array, which goes back there at the end of the expression if the array is not
// const. The compiler drops the load when the functor only assigns.
template <concepts::ViewElement T, class Count>
struct Operand {
  using Value = Packet<std::remove_const_t<T>>;

  LAMINA_INLINE Operand(T* array, Count lanes)
      : home(array), count(lanes), value(Value::load(array, lanes)) {}
  LAMINA_INLINE ~Operand() {
    if constexpr (!std::is_const_v<T>) value.store(home, count);
  }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  LAMINA_INLINE Value& operator*() { return value; }

  T* home;
  Count count;
  Value value;
};

template <class... T>
using FirstElement = std::remove_const_t<std::tuple_element_t<0, std::tuple<T...>>>;

// Whether all the arrays hold the same floating-point type, and so have packets of one size.
template <class... T>
concept Vectorisable = concepts::Scalar<FirstElement<T...>> &&
                       (std::same_as<const T, const FirstElement<T...>> && ...);

// The short end of an array as a whole packet, which goes back as an Operand does.
template <concepts::ViewElement T>
struct Padded {
  using Value = Packet<std::remove_const_t<T>>;

  Padded(T* array, Index lanes) : home(array), count(lanes) {
    Value::load(array, lanes).store(elements.data());
  }
  ~Padded() {
    if constexpr (!std::is_const_v<T>) Value::load(elements.data()).store(home, count);
  }
  Padded(const Padded&) = delete;
  Padded& operator=(const Padded&) = delete;

  T* data() { return elements.data(); }

  T* home;
  Index count;
  std::array<std::remove_const_t<T>, to_size(Value::size)> elements;
};

// The only copy of the functor's code, so all of it can be inlined and its constants stay in
// registers. It is copied, so that the compiler knows that no store changes it.
template <class Functor, concepts::ViewElement... T>
LAMINA_FLATTEN LAMINA_ONE_COPY void apply_to_packets(Index count, const Functor& given,
                                                     T*... arrays) {
  constexpr Index ahead = 256;
  Functor functor = given;
  auto* first = [](auto* array, auto*... /*others*/) { return array; }(arrays...);
  for (Index i = 0; i < count; i += Packet<FirstElement<T...>>::size) {
    // Other cores may have read what is overwritten, as they have an optimiser's parameters.
    if (!std::is_const_v<std::remove_pointer_t<decltype(first)>> && i + ahead < count) {
      prefetch_to_write(first + i + ahead);
    }
    functor(*Operand{arrays + i, Whole{}}...);
  }
}

template <class Functor, concepts::ViewElement... T>
void apply_serially(Index count, Functor functor, T*... arrays) {
  if constexpr (Vectorisable<T...>) {
    constexpr Index size = Packet<FirstElement<T...>>::size;
    const Index rest = count % size;
    const Index whole = count - rest;
    if (whole > 0) apply_to_packets(whole, functor, arrays...);
    if (rest > 0) apply_to_packets(size, functor, Padded{arrays + whole, rest}.data()...);
  } else {
    for (Index i = 0; i < count; ++i) functor(arrays[i]...);
  }
}

// Short blocks are summed in packets, and the blocks in a double. The sum of a block can overflow
// although its terms are finite, so it is also taken at a scale where it cannot.
template <class Functor, concepts::ViewElement... T>
LAMINA_NOINLINE double sum_serially(Index count, Functor functor, T*... arrays) {
  using E = FirstElement<T...>;
  using P = Packet<E>;
  constexpr Index block = 8 * P::size;
  constexpr E shrinkage = E(0.5) / E(block);
  double total = 0;
  const auto add = [&](P sums, P shrunk, auto... lanes) {
    const E sum = sums.sum(lanes...);
    total += std::isfinite(sum) ? double{sum} : double{shrunk.sum(lanes...)} / double{shrinkage};
  };
  const Index whole = count - count % P::size;
  for (Index i = 0; i < whole;) {
    P sums = E(0);
    P shrunk = E(0);
    for (const Index end = (std::min)(i + block, whole); i < end; i += P::size) {
      const P terms = functor(*Operand{arrays + i, Whole{}}...);
      sums += terms;
      shrunk += terms * P(shrinkage);
    }
    add(sums, shrunk);
  }
  if (const Index rest = count - whole; rest > 0) {
    const P terms = functor(*Operand{arrays + whole, rest}...);
    add(terms, terms * P(shrinkage), rest);
  }
  return total;
}

// The sum of body(range) over ranges that cover `count` items of `cost` each. The ranges depend on
// the work alone, so the sum is the same on any number of threads.
template <class Sum, Callable<Range> Body>
Sum sum_in_pieces(const Queue<Cpu>& queue, Index count, Index cost, const Body& body) {
  constexpr Index most = 128;
  constexpr Index least_for_a_piece = Index{1} << 16;
  const Index pieces = (std::min)({most, count, count * cost / least_for_a_piece});
  if (pieces <= 1) return body(Range{.begin = 0, .end = count});

  std::array<Sum, most> sums{};
  parallel_for(queue, pieces, count * cost / pieces, [&](Range mine, Index /*part*/) {
    for (Index piece = mine.begin; piece < mine.end; ++piece) {
      sums[to_size(piece)] = body(share_of(count, piece, pieces));
    }
  });
  Sum total = sums[0];
  for (Index piece = 1; piece < pieces; ++piece) total = total + sums[to_size(piece)];
  return total;
}

struct AddTo {
  template <Lanes V>
  void operator()(V& sum, V term) const {
    sum += term;
  }
};

}  // namespace cpu

template <>
struct Elementwise<Cpu> {
  template <class Functor, concepts::ViewElement... T>
  static void apply(Queue<Cpu> queue, Index count, const Functor& functor, T*... arrays);

  // Each thread zeroes the part that `apply` would give it, which so stays in its cache.
  template <concepts::Scalar T>
  LAMINA_NOINLINE static void zero(Queue<Cpu> queue, Index count, T* array);

 private:
  static constexpr Index block = 64;  // whole cache lines, so that no two threads write to one
  static constexpr Index cost = block * cpu::streaming_cost;
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <class Functor, concepts::ViewElement... T>
void Elementwise<Cpu>::apply(Queue<Cpu> queue, Index count, const Functor& functor, T*... arrays) {
  cpu::parallel_for(queue, divide_up(count, block), cost, [&](Range blocks, Index /*part*/) {
    const Index begin = blocks.begin * block;
    const Index end = (std::min)(blocks.end * block, count);
    cpu::apply_serially(end - begin, functor, (arrays + begin)...);
  });
}

template <concepts::Scalar T>
void Elementwise<Cpu>::zero(Queue<Cpu> queue, Index count, T* array) {
  cpu::parallel_for(queue, divide_up(count, block), cost, [&](Range blocks, Index /*part*/) {
    std::fill(array + blocks.begin * block, array + (std::min)(blocks.end * block, count), T(0));
  });
}

template <>
struct Summation<Cpu> {
  template <class Meaning = AsLoss, class Functor, concepts::ViewElement... T>
    requires cpu::Vectorisable<T...>
  static void sum_of(Queue<Cpu> queue, Index count, const Functor& functor, Score* score,
                     T*... arrays) {
    constexpr Index block = 128;  // whole packets and cache lines
    constexpr Index cost = block * cpu::streaming_cost;
    const auto some = [&](Range blocks) {
      const Index begin = blocks.begin * block;
      const Index end = (std::min)(blocks.end * block, count);
      return cpu::sum_serially(end - begin, functor, (arrays + begin)...);
    };
    Meaning::write(*score, cpu::sum_in_pieces<double>(queue, divide_up(count, block), cost, some),
                   count);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
