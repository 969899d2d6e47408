// Runs an `ElementProgram` on the CPU, for operands that are contiguous.
//
// The whole program runs on one block of elements before it moves to the next block. A block is as
// many SIMD vectors as the accumulator has, so choosing an instruction costs little for each
// element, and the reads and writes of memory overlap the arithmetic as they do in a compiled loop.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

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

  // Runs the program on `count` elements. Each slot must have memory for whole blocks.
  LAMINA_ONE_COPY static void run(const ElementProgram& program, const SlotMemory* slots,
                                  Index count) {
    const ElementInstruction* const end = program.instructions.data() + program.instruction_count;
    Accumulator x;
    for (Index i = 0; i < count; i += block) {
      for (const ElementInstruction* step = program.instructions.data(); step != end; ++step) {
        if (step->loads) x.load(slots[step->first].at<T>(i));
        execute(x, *step, slots, i, count);
        if (step->stores) x.store(slots[step->result].at<T>(i));
      }
    }
  }

 private:
  class Accumulator {
   public:
    LAMINA_INLINE Accumulator() {
      LAMINA_UNROLL
      for (P& x : values_) x = T(0);
    }
    LAMINA_INLINE void load(const T* from) {
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) values_[n] = P::load(from + n * P::size);
    }
    LAMINA_INLINE void store(T* to) const {
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) values_[n].store(to + n * P::size);
    }
    template <Op Function>
    LAMINA_INLINE void apply() {
      LAMINA_UNROLL
      for (P& x : values_) {
        if constexpr (Function == Op::multiply) {
          x = x * x;
        } else if constexpr (Function == Op::not_equal) {
          x = binary_result<Function>(x, P(0));
        } else {
          x = unary_result<Function>(x);
        }
      }
    }
    template <Op Function, bool Swapped = false>
    LAMINA_INLINE void combine(const T* other) {
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) {
        if constexpr (Swapped) {
          values_[n] = binary_result<Function>(P::load(other + n * P::size), values_[n]);
        } else {
          values_[n] = binary_result<Function>(values_[n], P::load(other + n * P::size));
        }
      }
    }
    LAMINA_INLINE void select(const T* yes, const T* no) {
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) {
        values_[n] =
            where(P(0) < values_[n], P::load(yes + n * P::size), P::load(no + n * P::size));
      }
    }

   private:
    P values_[to_size(packets)];  // NOLINT(modernize-avoid-c-arrays): these are registers
  };

  LAMINA_INLINE static void execute(Accumulator& x, const ElementInstruction& step,
                                    const SlotMemory* slots, Index i, Index count) {
    const T* other = slots[step.second].at<T>(i);
    switch (step.accumulator_op) {
      case AccumulatorOp::call:
        call(step, slots, i, (std::min)(block, count - i));
        return x.load(slots[step.result].at<T>(i));
      case AccumulatorOp::keep:
        return;
      case AccumulatorOp::nonzero:
        return x.template apply<Op::not_equal>();
      case AccumulatorOp::negate:
        return x.template apply<Op::negate>();
      case AccumulatorOp::abs:
        return x.template apply<Op::abs>();
      case AccumulatorOp::sign:
        return x.template apply<Op::sign>();
      case AccumulatorOp::relu:
        return x.template apply<Op::relu>();
      case AccumulatorOp::square:
        return x.template apply<Op::multiply>();
      case AccumulatorOp::add:
        return x.template combine<Op::add>(other);
      case AccumulatorOp::subtract:
        return x.template combine<Op::subtract>(other);
      case AccumulatorOp::subtract_from:
        return x.template combine<Op::subtract, true>(other);
      case AccumulatorOp::multiply:
        return x.template combine<Op::multiply>(other);
      case AccumulatorOp::divide:
        return x.template combine<Op::divide>(other);
      case AccumulatorOp::divide_into:
        return x.template combine<Op::divide, true>(other);
      case AccumulatorOp::maximum:
        return x.template combine<Op::maximum>(other);
      case AccumulatorOp::minimum:
        return x.template combine<Op::minimum>(other);
      case AccumulatorOp::less:
        return x.template combine<Op::less>(other);
      case AccumulatorOp::greater:
        return x.template combine<Op::less, true>(other);
      case AccumulatorOp::less_equal:
        return x.template combine<Op::less_equal>(other);
      case AccumulatorOp::greater_equal:
        return x.template combine<Op::less_equal, true>(other);
      case AccumulatorOp::equal:
        return x.template combine<Op::equal>(other);
      case AccumulatorOp::not_equal:
        return x.template combine<Op::not_equal>(other);
      case AccumulatorOp::where:
        return x.select(other, slots[step.operands[2]].at<T>(i));
    }
  }

  // Runs an instruction that does not use the accumulator, on the block that starts at element i.
  LAMINA_INLINE static void call(const ElementInstruction& step, const SlotMemory* slots, Index i,
                                 Index count) {
    static constexpr std::array functions{
        each<Op::floor>, each<Op::ceil>,    each<Op::round>, each<Op::sqrt>, each<Op::exp>,
        each<Op::expm1>, each<Op::log>,     each<Op::log1p>, each<Op::sin>,  each<Op::cos>,
        each<Op::tanh>,  each<Op::sigmoid>, each<Op::erf>,   each<Op::erfc>};
    const std::size_t number =
        static_cast<std::size_t>(step.op) - static_cast<std::size_t>(Op::floor);
    if (number < functions.size()) {
      functions[number](slots[step.operands[0]].at<T>(i), slots[step.result].at<T>(i), count);
    } else {
      run_scalars(step, slots, i, count);
    }
  }

  // Returns whether a function has a SIMD version that is accurate. The square root has one only
  // with AVX, and the tangent of doubles loses several digits in Eigen 5.
  static constexpr bool is_vectorised(Op op) {
    constexpr bool is_float = std::same_as<T, float>;
    if (op == Op::sqrt) return is_float && P::size >= 8;
    if (op == Op::exp || op == Op::expm1 || op == Op::log || op == Op::log1p) return true;
    return op == Op::sigmoid || (is_float && op > Op::sqrt);
  }

  template <Op Function>
  LAMINA_FLATTEN static void each(const T* from, T* to, Index count) {
    if constexpr (is_vectorised(Function)) {
      for (Index i = 0; i < count; i += P::size) {
        const P x = P::load(from + i);
        P y = unary_result<Function>(x);
        if constexpr (Function == Op::sin || Function == Op::cos) {
          // The SIMD versions have a large relative error for huge angles and near their zeros.
          const P size = abs(x);
          const auto doubtful = P(1e4F) < size || (P(1) < size && abs(y) < P(1e-3F));
          const P flags = truth<P>(doubtful);
          if (flags.largest() > 0) y = recomputed(Function, x, y, flags);
        }
        y.store(to + i);
      }
    } else {
      for (Index i = 0; i < count; ++i) to[i] = unary_result<Function>(from[i]);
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
