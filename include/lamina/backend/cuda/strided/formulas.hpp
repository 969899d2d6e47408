// Evaluates an `Expression` on the GPU. Each thread interprets the whole program, so a formula is
// one kernel however many steps it has. All threads run the same instruction, so they never
// diverge. The program and its inputs are the kernel's arguments, and need no memory.
//
// A thread keeps the program's slots in shared memory, because registers cannot be chosen at run
// time. A slot has 16 bytes. They hold one integer, or the real numbers of a few adjacent positions
// along the innermost axis, which are called lanes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lamina/backend/cuda/strided/loops.hpp"
#include "lamina/backend/element_functions.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Starts to copy N elements to shared memory. They have arrived after `wait_for_copies`, so the
// copies of all a formula's inputs are under way together.
template <int N, class T>
LAMINA_DEVICE void start_copy(T* shared, const T* global) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(shared))),
                 "l"(__cvta_generic_to_global(global)), "n"(N * sizeof(T))
               : "memory");
#else
  Pack<T, N>::load(global).store(shared);
#endif
}

LAMINA_DEVICE inline void wait_for_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

template <ElementOp Op, concepts::Scalar T>
LAMINA_DEVICE T result_of(T a, [[maybe_unused]] T b) {
  if constexpr (count_operands(Op) == 1) {
    return unary_result<Op>(a);
  } else {
    return binary_result<Op>(a, b);
  }
}

// Returns the result of the step `op` on real numbers, which must be `First` or come after it.
template <concepts::Scalar T, ElementOp First = ElementOp::negate>
LAMINA_DEVICE T real_result(ElementOp op, T a, T b) {
  if constexpr (First < ElementOp::not_equal) {
    constexpr auto next = static_cast<ElementOp>(static_cast<int>(First) + 1);
    if (op != First) return real_result<T, next>(op, a, b);
  }
  return result_of<First>(a, b);
}

// How a thread reaches its lanes of an array.
enum class LaneAccess : std::uint8_t {
  // The lanes are adjacent and aligned, and have the slot's type.
  packed,
  // They have the slot's type.
  strided,
  converted,
};

// This is a copy of an expression that a kernel can take as an argument.
template <concepts::Scalar T>
class DeviceExpression {
 public:
  static constexpr int width = widest_access / sizeof(T);
  using Slot = Pack<T, width>;
  // A kernel may give the loop one more array, with this number.
  static constexpr int own_array = 0;

  // Returns whether a program can run on several lanes, which it can if it has no integers.
  static bool has_lanes(const ElementProgram& program) {
    bool real = true;
    for (std::size_t i = 0; i < program.load_count; ++i) {
      real = real && is_held_as_real(program.loads[i].type);
    }
    for (std::size_t i = 0; i < program.instruction_count; ++i) {
      const ElementInstruction& step = program.instructions[i];
      real = real && is_held_as_real(step.type) && is_held_as_real(step.operand_type);
    }
    return real;
  }

  // Returns how an array's lanes can be reached, if each thread starts at a multiple of `width`.
  static LaneAccess access_to(const StridedArray& array, const LoopNest& nest, ElementType as) {
    if (array.data == nullptr || array.type != dtype_of<T> || as != ElementType::real) {
      return LaneAccess::converted;
    }
    bool packed = innermost(nest, array.strides, 0) == 1 &&
                  are_aligned(static_cast<const T*>(array.data) + array.offset);
    for (int axis = 0; axis + 1 < nest.rank; ++axis) {
      packed = packed && array.strides[to_size(axis)] % width == 0;
    }
    return packed ? LaneAccess::packed : LaneAccess::strided;
  }

  // `nest` is the expression's loop, whose innermost axis may have been padded.
  DeviceExpression(const Expression& expression, const LoopNest& nest)
      : type(expression.program->type), loop(nest) {
    const ElementProgram& program = *expression.program;
    for (std::size_t i = 0; i < program.load_count; ++i) {
      const auto [input, as] = program.loads[i];
      const StridedArray& array = expression.inputs[input];
      inputs_[input] = Input{array.data, array.offset};
      loop.set_strides(1 + input, array.strides);
      append(input, access_to(array, nest, as), array.type, as);
    }
    loads_end_ = length_;
    for (std::size_t i = 0; i < program.constant_count; ++i) {
      // A slot holds the same 8 bytes twice.
      T reals[width / 2];
      std::fill_n(reals, width / 2, static_cast<T>(program.constants[i].real));
      const void* const bytes = is_held_as_real(program.constant_types[i])
                                    ? static_cast<const void*>(reals)
                                    : &program.constants[i].integer;
      std::memcpy(&words_[length_++], bytes, sizeof(std::uint64_t));
    }
    constants_end_ = length_;
    for (std::size_t i = 0; i < program.instruction_count; ++i) {
      const auto [op, result_type, operand_type, operands, slot] = program.instructions[i];
      append(op, result_type, operand_type, slot, operands[0], operands[1], operands[2]);
    }
    slots_ = static_cast<int>(program.slot_count);
    while (shared_bytes() > usual_shared_bytes) threads /= 2;
  }

  std::size_t shared_bytes() const { return to_size(Index{slots_} * threads) * sizeof(Slot); }

  // Returns the elements at `count` positions from `at` on. The other lanes are undefined. `mine`
  // is the start of the block's shared memory, plus `width` elements for each earlier thread.
  LAMINA_DEVICE Slot evaluate(const Coordinates& at, int count, T* mine) const {
    for (int i = 0; i < loads_end_; ++i) load(words_[i], at, count, slot_at(mine, i));
    for (int i = loads_end_; i < constants_end_; ++i) from_bits(words_[i]).store(slot_at(mine, i));
    wait_for_copies();
    if (constants_end_ == length_) return Slot::load(mine);
    Slot result{};
    for (int i = constants_end_; i < length_; ++i) {
      result = execute(words_[i], count, mine);
      result.store(slot_at(mine, field<int>(words_[i], 3)));
    }
    return result;
  }

  LAMINA_DEVICE static std::int64_t integer_in(const Slot& slot) {
    std::int64_t integer = 0;
    memcpy(&integer, &slot, sizeof integer);
    return integer;
  }

  ElementType type;
  // Only this many threads of a block may evaluate the expression. It is a power of two, and is
  // less than `block_threads` if the program has too many slots for the shared memory.
  int threads = block_threads;
  DeviceLoop<1 + max_formula_inputs> loop;

 private:
  struct Input {
    void* data;
    Index offset;
  };

  template <class... Field>
  void append(Field... fields) {
    std::uint64_t& word = words_[length_++];
    unsigned number = 0;
    ((word |= std::uint64_t{static_cast<std::uint8_t>(fields)} << (8 * number++)), ...);
  }

  template <class Field>
  LAMINA_DEVICE static Field field(std::uint64_t word, unsigned number) {
    return static_cast<Field>(static_cast<std::uint8_t>(word >> (8 * number)));
  }

  LAMINA_DEVICE T* slot_at(T* mine, int slot) const { return mine + slot * threads * width; }

  LAMINA_DEVICE static Slot from_bits(std::uint64_t bits) {
    const std::uint64_t twice[2] = {bits, bits};
    Slot slot;
    memcpy(static_cast<void*>(&slot), twice, sizeof slot);
    return slot;
  }
  LAMINA_DEVICE static Slot from_real(T real) {
    Slot slot{};
    slot[0] = real;
    return slot;
  }
  LAMINA_DEVICE static Slot from_integer(std::int64_t integer) {
    return from_bits(static_cast<std::uint64_t>(integer));
  }

  LAMINA_DEVICE void load(std::uint64_t word, const Coordinates& at, int count, T* slot) const {
    const int number = field<int>(word, 0);
    const auto access = field<LaneAccess>(word, 1);
    const auto as = field<ElementType>(word, 3);
    const StridedArray array{inputs_[number].data, field<DType>(word, 2)};
    Index offset = inputs_[number].offset + loop.offset_in(1 + number, at);
    if (access == LaneAccess::packed && count == width) {
      start_copy<width>(slot, static_cast<const T*>(array.data) + offset);
    } else if (is_held_as_real(as)) {
      LAMINA_DEVICE_LOOP
      for (int lane = 0; lane < count; ++lane, offset += loop.inner_stride(1 + number)) {
        if (access == LaneAccess::converted) {
          slot[lane] = load_element<T>(array, offset, as);
        } else {
          start_copy<1>(slot + lane, static_cast<const T*>(array.data) + offset);
        }
      }
    } else {
      from_integer(load_element<std::int64_t>(array, offset, as)).store(slot);
    }
  }

  LAMINA_DEVICE Slot execute(std::uint64_t word, int count, T* mine) const {
    const auto op = field<ElementOp>(word, 0);
    const auto to = field<ElementType>(word, 1);
    const Slot a = Slot::load(slot_at(mine, field<int>(word, 4)));
    const Slot b = Slot::load(slot_at(mine, field<int>(word, 5)));
    if (op == ElementOp::where) {
      Slot c = Slot::load(slot_at(mine, field<int>(word, 6)));
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < width; ++i) c[i] = (count == 1 ? a[0] : a[i]) > 0 ? b[i] : c[i];
      return c;
    }
    if (!is_held_as_real(field<ElementType>(word, 2))) {
      const std::int64_t integer = integer_result(op, integer_in(a), integer_in(b));
      if (is_held_as_real(to)) return from_real(converted<T>(to, integer));
      return from_integer(converted<std::int64_t>(to, integer));
    }
    switch (op) {
      case ElementOp::add:
        return on_all_lanes<ElementOp::add>(a, b);
      case ElementOp::subtract:
        return on_all_lanes<ElementOp::subtract>(a, b);
      case ElementOp::multiply:
        return on_all_lanes<ElementOp::multiply>(a, b);
      case ElementOp::negate:
        return on_all_lanes<ElementOp::negate>(a, b);
      case ElementOp::relu:
        return on_all_lanes<ElementOp::relu>(a, b);
      case ElementOp::less:
        return on_all_lanes<ElementOp::less>(a, b);
      case ElementOp::less_equal:
        return on_all_lanes<ElementOp::less_equal>(a, b);
      default:
        if (is_held_as_real(to)) return lane_by_lane(op, to, a, b, count);
        return from_integer(converted<std::int64_t>(to, a[0]));
    }
  }

  template <ElementOp Op>
  LAMINA_DEVICE static Slot on_all_lanes(Slot a, const Slot& b) {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < width; ++i) a[i] = result_of<Op>(a[i], b[i]);
    return a;
  }

  // The code of the functions is long, so it is compiled once, and the lanes rotate past it.
  LAMINA_DEVICE static Slot lane_by_lane(ElementOp op, ElementType to, Slot a, Slot b, int count) {
    LAMINA_DEVICE_LOOP
    for (int lane = 0; lane < width; ++lane) {
      const T result = op == ElementOp::cast ? converted<T>(to, a[0]) : real_result(op, a[0], b[0]);
      if (count == 1) return from_real(result);
      LAMINA_DEVICE_UNROLL
      for (int i = 1; i < width; ++i) {
        a[i - 1] = a[i];
        b[i - 1] = b[i];
      }
      a[width - 1] = result;
    }
    return a;
  }

  int slots_ = 0;
  int loads_end_ = 0;
  int constants_end_ = 0;
  int length_ = 0;
  // The program has a word for each load, each constant and each instruction, in that order.
  std::uint64_t words_[ElementProgram::max_slots] = {};
  Input inputs_[max_formula_inputs] = {};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
