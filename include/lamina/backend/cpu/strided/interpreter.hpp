// Runs an `ElementProgram` on the CPU, for operands that are contiguous.
//
// The whole program runs on one block of elements before it moves to the next block. A block is as
// many SIMD vectors as the accumulator has, so choosing an instruction costs little for each
// element, and the reads and writes of memory overlap the arithmetic as they do in a compiled loop.
//
// Each step is a function that takes the accumulator as its arguments, and ends by calling the next
// step's function. An optimiser makes that call a jump, and keeps the vectors in their registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lamina/backend/cpu/simd/packet_group.hpp"
#include "lamina/backend/cpu/simd/special_functions.hpp"
#include "lamina/backend/element_functions.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// This locates the values of a slot. Those of the block that starts at element i are at
// data + i * step, so a step of zero gives every block the same memory.
struct SlotMemory {
  std::byte* data;
  Index step;

  template <SlotValue V>
  LAMINA_INLINE V* at(Index element) const {
    return reinterpret_cast<V*>(data + element * step);
  }
};

template <concepts::Scalar T>
class Interpreter {
  using P = Packet<T>;
  using Op = ElementOp;
  static constexpr Index packets = 8;

 public:
  static constexpr Index block = packets * P::size;

  // Runs the program on `count` elements. Each slot must have memory for whole blocks. If
  // `prefetches` is set, it prefetches the inputs some blocks ahead.
  LAMINA_ONE_COPY static void run(const ElementProgram& program, const SlotMemory* slots,
                                  Index count, bool prefetches) {
    const Context context{program, count};
    const AccumulatorStep* first = program.accumulator_steps.data();
    const bool loads = first->code == AccumulatorStep::load;
    const SlotMemory source = slots[loads ? first->slot : 0];
    for (Index i = 0; i < count; i += block) {
      for (std::size_t n = 0; prefetches && n < program.load_count; ++n) prefetch(slots[n], i);
      const T* from = source.at<T>(i);
      go_to(loads ? first + 1 : first, slots, i, context,
            loads ? Accumulator::load(from) : Accumulator{T(0)});
    }
  }

 private:
  using Accumulator = PacketGroup<T, packets>;
  using Half = PacketGroup<T, packets / 2>;

  struct Context {
    const ElementProgram& program;
    Index count;
  };

  // The index is that of the block's first element.
  using Handler = void (*)(const AccumulatorStep*, const SlotMemory*, Index, const Context&, P, P,
                           P, P, P, P, P, P);

  LAMINA_INLINE static void prefetch(SlotMemory slot, Index i) {
    constexpr std::size_t distance = 2048;
    if (slot.step == 0) return;
    LAMINA_UNROLL
    for (std::size_t line = 0; line < sizeof(Accumulator); line += alignment) {
      prefetch_ahead(slot.at<T>(i), distance + line);
    }
  }

  template <std::size_t... Codes>
  static constexpr std::array<Handler, sizeof...(Codes)> list(std::index_sequence<Codes...>) {
    return {handle<shared_code(Codes)>...};
  }

  // Returns the code whose handler runs a step. Functions that work on memory share that of
  // `floor`, and the codes that no step has share that of `stop`.
  static constexpr std::size_t shared_code(std::size_t code) {
    const auto op = static_cast<Op>(code);
    if (op < Op::cast || op == Op::pow) return AccumulatorStep::stop;
    return is_function(op) && !is_in_registers(op) ? static_cast<std::size_t>(Op::floor) : code;
  }
  static constexpr bool is_in_registers(Op op) {
    return std::same_as<T, float> && P::size > 1 &&
           (op == Op::exp || op == Op::sigmoid || op == Op::tanh || op == Op::erfc);
  }

  LAMINA_INLINE static void go_to(const AccumulatorStep* step, const SlotMemory* slots, Index i,
                                  const Context& context, const Accumulator& x) {
    static constexpr auto handlers = list(std::make_index_sequence<AccumulatorStep::stop + 1>{});
    handlers[step->code](step, slots, i, context, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
  }

  template <std::size_t Code>
  LAMINA_FLATTEN static void handle(const AccumulatorStep* step, const SlotMemory* slots, Index i,
                                    const Context& context, P x0, P x1, P x2, P x3, P x4, P x5,
                                    P x6, P x7) {
    constexpr auto op = static_cast<Op>(Code);
    [[maybe_unused]] T* const memory =
        Code == AccumulatorStep::call ? nullptr : slots[step->slot].at<T>(i);
    Accumulator x{x0, x1, x2, x3, x4, x5, x6, x7};
    if constexpr (Code == AccumulatorStep::load) {
      x = Accumulator::load(memory);
    } else if constexpr (Code == AccumulatorStep::store ||
                         Code == AccumulatorStep::store_and_stop) {
      x.store(memory);
    } else if constexpr (Code == AccumulatorStep::call) {
      run_scalars(context.program.instructions[step->slot], slots, i,
                  (std::min)(block, context.count - i));
      x = Accumulator{T(0)};
    } else if constexpr (op == Op::floor) {
      x.store(memory);
      apply_function(step->code, memory, (std::min)(block, context.count - i));
      x = Accumulator::load(memory);
    } else if constexpr (is_function(op)) {
      const Half a = unary_result<op>(Half{x0, x1, x2, x3});
      const Half b = unary_result<op>(Half{x4, x5, x6, x7});
      x = Accumulator{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
    } else if constexpr (op == Op::where) {
      const T* otherwise = slots[step->third].at<T>(i);
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) {
        x[n] = where(P(0) < x[n], P::load(memory + n * P::size), P::load(otherwise + n * P::size));
      }
    } else if constexpr (Code != AccumulatorStep::stop) {
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) x[n] = arithmetic<Code>(x[n], memory + n * P::size);
    }
    if constexpr (Code < AccumulatorStep::store_and_stop) go_to(step + 1, slots, i, context, x);
  }

  template <std::size_t Code>
  LAMINA_INLINE static P arithmetic(P x, [[maybe_unused]] const T* other) {
    constexpr auto op = static_cast<Op>(Code);
    if constexpr (Code == AccumulatorStep::square) {
      return x * x;
    } else if constexpr (Code > AccumulatorStep::square) {
      constexpr std::array swapped{Op::subtract, Op::divide, Op::less, Op::less_equal};
      return binary_result<swapped[Code - AccumulatorStep::subtract_from]>(P::load(other), x);
    } else if constexpr (op == Op::cast) {
      return binary_result<Op::not_equal>(x, P(0));
    } else if constexpr (count_operands(op) == 1) {
      return unary_result<op>(x);
    } else {
      return binary_result<op>(x, P::load(other));
    }
  }

  // Applies one of the functions that do not run in the registers.
  LAMINA_INLINE static void apply_function(std::size_t code, T* values, Index count) {
    static constexpr std::array functions{
        each<Op::floor>, each<Op::ceil>,    each<Op::round>, each<Op::sqrt>, each<Op::exp>,
        each<Op::expm1>, each<Op::log>,     each<Op::log1p>, each<Op::sin>,  each<Op::cos>,
        each<Op::tanh>,  each<Op::sigmoid>, each<Op::erf>,   each<Op::erfc>};
    functions[code - static_cast<std::size_t>(Op::floor)](values, count);
  }

  // Returns whether a function has a SIMD version that is accurate. The square root has one only
  // with AVX, and the tanh of doubles loses several digits in Eigen 5.
  static constexpr bool is_vectorised(Op op) {
    constexpr bool is_float = std::same_as<T, float>;
    if (op == Op::sqrt) return is_float && P::size >= 8;
    if (op == Op::exp || op == Op::expm1 || op == Op::log || op == Op::log1p) return true;
    return op == Op::sigmoid || (is_float && op > Op::sqrt);
  }

  template <Op Function>
  LAMINA_FLATTEN static void each([[maybe_unused]] T* values, [[maybe_unused]] Index count) {
    if constexpr (is_in_registers(Function)) {
      return;
    } else if constexpr (is_vectorised(Function)) {
      for (Index i = 0; i < count; i += P::size) {
        const P x = P::load(values + i);
        P y = unary_result<Function>(x);
        if constexpr (Function == Op::sin || Function == Op::cos) {
          // The SIMD versions have a large relative error for huge angles and near their zeros.
          const P size = abs(x);
          const auto doubtful = P(1e4F) < size || (P(1) < size && abs(y) < P(1e-3F));
          const P flags = truth<P>(doubtful);
          if (flags.largest() > 0) y = recomputed(Function, x, y, flags);
        }
        y.store(values + i);
      }
    } else {
      for (Index i = 0; i < count; ++i) values[i] = unary_result<Function>(values[i]);
    }
  }

  // Returns `y`, with the scalar sine or cosine of `x` in each lane whose flag is 1.
  LAMINA_ONE_COPY static P recomputed(Op op, P x, P y, P flags) {
    std::array<std::array<T, to_size(P::size)>, 3> lanes;
    x.store(lanes[0].data());
    y.store(lanes[1].data());
    flags.store(lanes[2].data());
    for (std::size_t i = 0; i < lanes[0].size(); ++i) {
      if (lanes[2][i] == 0) continue;
      lanes[1][i] = op == Op::sin ? std::sin(lanes[0][i]) : std::cos(lanes[0][i]);
    }
    return P::load(lanes[1].data());
  }

  // Runs `pow`, or an instruction that takes or gives integers.
  LAMINA_ONE_COPY static void run_scalars(const ElementInstruction step, const SlotMemory* slots,
                                          Index first, Index count) {
    const auto reals = [&](std::uint8_t slot) { return slots[slot].at<T>(first); };
    const auto integers = [&](std::uint8_t slot) { return slots[slot].at<std::int64_t>(first); };
    const T* x = reals(step.operands[0]);
    const std::int64_t* a = integers(step.operands[0]);
    const std::int64_t* b = integers(step.operands[1]);
    T* real = reals(step.result);
    std::int64_t* integer = integers(step.result);
    if (step.op == Op::pow) {
      const T* y = reals(step.operands[1]);
      for (Index i = 0; i < count; ++i) real[i] = binary_result<Op::pow>(x[i], y[i]);
    } else if (step.op == Op::where) {
      const std::int64_t* c = integers(step.operands[2]);
      for (Index i = 0; i < count; ++i) integer[i] = x[i] > 0 ? b[i] : c[i];
    } else if (is_held_as_real(step.operand_type)) {
      for (Index i = 0; i < count; ++i) integer[i] = converted<std::int64_t>(step.type, x[i]);
    } else {
      const bool gives_real = is_held_as_real(step.type);
      for (Index i = 0; i < count; ++i) {
        const std::int64_t result = integer_result(step.op, a[i], b[i]);
        if (gives_real) {
          real[i] = converted<T>(step.type, result);
        } else {
          integer[i] = wrapped(step.type, result);
        }
      }
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
