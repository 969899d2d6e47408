// Implements elementwise maps and sums on the CPU. Activations, losses and update rules are written
// once as generic functors that all devices share. This file calls them with SIMD vectors where it
// can, and divides the arrays among the threads.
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

// Loads one SIMD vector from an array, for a functor to take by reference. If the array is not
// const, the destructor stores the vector back at the end of the calling expression. The compiler
// removes the load if the functor only assigns.
template <concepts::ViewElement T, class Count>
struct PacketOperand {
  using Value = Packet<std::remove_const_t<T>>;

  LAMINA_INLINE PacketOperand(T* array, Count lanes)
      : address(array), count(lanes), value(Value::load(array, lanes)) {}
  LAMINA_INLINE ~PacketOperand() {
    if constexpr (!std::is_const_v<T>) value.store(address, count);
  }
  PacketOperand(const PacketOperand&) = delete;
  PacketOperand& operator=(const PacketOperand&) = delete;

  LAMINA_INLINE Value& operator*() { return value; }

  T* address;
  Count count;
  Value value;
};

template <class... T>
using FirstElement = std::remove_const_t<std::tuple_element_t<0, std::tuple<T...>>>;

// This concept holds if all the arrays have the same floating-point type, so that their SIMD
// vectors have the same number of lanes.
template <class... T>
concept Vectorisable = concepts::Scalar<FirstElement<T...>> &&
                       (std::same_as<const T, const FirstElement<T...>> && ...);

// Copies the last few elements of an array into a buffer of one whole SIMD vector. If the array is
// not const, the destructor copies them back.
template <concepts::ViewElement T>
struct PaddedTail {
  using Value = Packet<std::remove_const_t<T>>;

  PaddedTail(T* array, Index lanes) : address(array), count(lanes) {
    Value::load(array, lanes).store(elements.data());
  }
  ~PaddedTail() {
    if constexpr (!std::is_const_v<T>) Value::load(elements.data()).store(address, count);
  }
  PaddedTail(const PaddedTail&) = delete;
  PaddedTail& operator=(const PaddedTail&) = delete;

  T* data() { return elements.data(); }

  T* address;
  Index count;
  std::array<std::remove_const_t<T>, to_size(Value::size)> elements;
};

// Applies the functor to `count` elements, which must be a whole number of SIMD vectors. This is
// the only loop that contains the functor's code, so all of it can be inlined and its constants
// stay in registers. The functor is copied so that the compiler knows that no store changes it.
template <class Functor, concepts::ViewElement... T>
LAMINA_FLATTEN LAMINA_ONE_COPY void apply_to_packets(Index count, const Functor& given,
                                                     T*... arrays) {
  constexpr Index ahead = 256;
  Functor functor = given;
  auto* first = [](auto* array, auto*... /*others*/) { return array; }(arrays...);
  for (Index i = 0; i < count; i += Packet<FirstElement<T...>>::size) {
    // The output's cache lines may be shared with other cores, as the parameters that an optimiser
    // updates are. Prefetching them for writing hides the wait for ownership.
    if (!std::is_const_v<std::remove_pointer_t<decltype(first)>> && i + ahead < count) {
      prefetch_to_write(first + i + ahead);
    }
    functor(*PacketOperand{arrays + i, AllLanes{}}...);
  }
}

// Applies the functor to `count` elements on the calling thread.
template <class Functor, concepts::ViewElement... T>
void apply_serially(Index count, Functor functor, T*... arrays) {
  if constexpr (Vectorisable<T...>) {
    constexpr Index size = Packet<FirstElement<T...>>::size;
    const Index rest = count % size;
    const Index whole = count - rest;
    if (whole > 0) apply_to_packets(whole, functor, arrays...);
    if (rest > 0) apply_to_packets(size, functor, PaddedTail{arrays + whole, rest}.data()...);
  } else {
    for (Index i = 0; i < count; ++i) functor(arrays[i]...);
  }
}

// Returns the sum of the functor's results, computed on the calling thread. Short blocks are summed
// in SIMD vectors, and the blocks' sums are added in a double. A block's sum can overflow although
// its terms are finite, so it is also computed at a smaller scale at which it cannot.
template <class Functor, concepts::ViewElement... T>
LAMINA_NOINLINE double sum_serially(Index count, Functor functor, T*... arrays) {
  using E = FirstElement<T...>;
  using P = Packet<E>;
  constexpr Index block = 8 * P::size;
  constexpr E safe_scale = E(0.5) / E(block);
  double total = 0;
  const auto add = [&](P sums, P scaled_sums, auto... lanes) {
    const E sum = sums.sum(lanes...);
    total +=
        std::isfinite(sum) ? double{sum} : double{scaled_sums.sum(lanes...)} / double{safe_scale};
  };
  const Index whole = count - count % P::size;
  for (Index i = 0; i < whole;) {
    P sums = E(0);
    P scaled_sums = E(0);
    for (const Index end = (std::min)(i + block, whole); i < end; i += P::size) {
      const P terms = functor(*PacketOperand{arrays + i, AllLanes{}}...);
      sums += terms;
      scaled_sums += terms * P(safe_scale);
    }
    add(sums, scaled_sums);
  }
  if (const Index rest = count - whole; rest > 0) {
    const P terms = functor(*PacketOperand{arrays + whole, rest}...);
    add(terms, terms * P(safe_scale), rest);
  }
  return total;
}

// Returns the sum of body(range) over ranges that cover `count` items, each of which costs `cost`.
// The ranges depend only on the amount of work, so the sum is the same for any thread count.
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

  // Fills an array with zeros. It splits the array as `apply` does, so that each thread's part is
  // already in that thread's cache for a later `apply`.
  template <concepts::Scalar T>
  LAMINA_NOINLINE static void zero(Queue<Cpu> queue, Index count, T* array);

 private:
  // Threads get whole blocks, which are whole cache lines, so that no two write to the same line.
  static constexpr Index block = 64;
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

// Sums a functor's results over some arrays. `Meaning` decides how the sum is written to `score`.
template <>
struct Summation<Cpu> {
  template <class Meaning = AsLoss, class Functor, concepts::ViewElement... T>
    requires cpu::Vectorisable<T...>
  static void sum_of(Queue<Cpu> queue, Index count, const Functor& functor, Score* score,
                     T*... arrays) {
    // A block is a whole number of SIMD vectors and of cache lines.
    constexpr Index block = 128;
    constexpr Index cost = block * cpu::streaming_cost;
    const auto sum_blocks = [&](Range blocks) {
      const Index begin = blocks.begin * block;
      const Index end = (std::min)(blocks.end * block, count);
      return cpu::sum_serially(end - begin, functor, (arrays + begin)...);
    };
    Meaning::write(*score,
                   cpu::sum_in_pieces<double>(queue, divide_up(count, block), cost, sum_blocks),
                   count);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
