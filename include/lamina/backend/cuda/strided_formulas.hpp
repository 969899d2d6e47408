// Evaluates an `Expression` on the GPU. Each thread interprets the whole program for one element,
// so a formula is one kernel however many steps it has. All threads run the same instruction, so
// they never diverge. The program and its inputs are the kernel's arguments, and need no memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/element_functions.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// This is a position in a nest of loops. Finding it takes divisions, so all operands share it.
class LoopPosition {
 public:
  LAMINA_DEVICE LoopPosition(const LoopNest& loop, Index position) : rank_(to_size(loop.rank)) {
    for (std::size_t axis = rank_; axis-- > 1; position /= loop.extents[axis]) {
      coordinates_[axis] = position % loop.extents[axis];
    }
    coordinates_[0] = position;
  }

  LAMINA_DEVICE Index offset_by(const Index* strides) const {
    Index offset = 0;
    for (std::size_t axis = 0; axis < rank_; ++axis) offset += coordinates_[axis] * strides[axis];
    return offset;
  }
  LAMINA_DEVICE Index offset_in(const StridedArray& array) const {
    return array.offset + offset_by(array.strides.data());
  }

 private:
  std::size_t rank_;
  std::array<Index, max_axes> coordinates_;
};

// Returns the result of the step `op` on real numbers, which must be `First` or come after it.
template <concepts::Scalar T, ElementOp First = ElementOp::negate>
LAMINA_DEVICE T real_result(ElementOp op, T a, T b) {
  if constexpr (First < ElementOp::not_equal) {
    constexpr auto next = static_cast<ElementOp>(static_cast<int>(First) + 1);
    if (op != First) return real_result<T, next>(op, a, b);
  }
  if constexpr (count_operands(First) == 1) {
    return unary_result<First>(a);
  } else {
    return binary_result<First>(a, b);
  }
}

// This is a copy of an expression that a kernel can take as an argument. Its arrays hold plain
// numbers, because g++ 12 cannot find the padding after an array of structs for the emulator.
template <concepts::Scalar T>
struct DeviceExpression {
  // A slot uses one of these two, as `is_held_as_real` says.
  struct Value {
    T real;
    std::int64_t integer;
  };

  explicit DeviceExpression(const Expression& expression)
      : loop(expression.loop),
        type(expression.program->type),
        load_count(expression.program->load_count),
        constant_count(expression.program->constant_count),
        instruction_count(expression.program->instruction_count),
        result(expression.program->result_slot()) {
    const ElementProgram& program = *expression.program;
    for (std::size_t i = 0; i < load_count; ++i) {
      const std::size_t input = load_inputs[i] = program.loads[i].input;
      const StridedArray& array = expression.inputs[input];
      load_types[i] = program.loads[i].type;
      data[input] = array.data;
      data_types[input] = array.type;
      offsets[input] = array.offset;
      std::copy(array.strides.begin(), array.strides.end(), &strides[input * max_axes]);
    }
    for (std::size_t i = 0; i < constant_count; ++i) {
      reals[i] = static_cast<T>(program.constants[i].real);
      integers[i] = program.constants[i].integer;
    }
    for (std::size_t i = 0; i < instruction_count; ++i) {
      const auto [op, result_type, operand_type, operands, slot] = program.instructions[i];
      ops[i] = op;
      types[i] = result_type;
      operand_types[i] = operand_type;
      std::copy(operands.begin(), operands.end(), &slots_of[4 * i]);
      slots_of[4 * i + 3] = slot;
    }
  }

  LAMINA_DEVICE Value evaluate(const LoopPosition& position) const {
    std::array<Value, ElementProgram::max_slots> slots;
    for (std::size_t i = 0; i < load_count; ++i) {
      const std::size_t input = load_inputs[i];
      const Index offset = offsets[input] + position.offset_by(&strides[input * max_axes]);
      const StridedArray array{data[input], data_types[input]};
      slots[i] = is_held_as_real(load_types[i])
                     ? Value{load_element<T>(array, offset, load_types[i]), 0}
                     : Value{0, load_element<std::int64_t>(array, offset, load_types[i])};
    }
    for (std::size_t i = 0; i < constant_count; ++i) {
      slots[load_count + i] = Value{reals[i], integers[i]};
    }
    for (std::size_t i = 0; i < instruction_count; ++i) {
      slots[slots_of[4 * i + 3]] = execute(i, slots.data());
    }
    return slots[result];
  }

  LAMINA_DEVICE Value execute(std::size_t i, const Value* slots) const {
    const Value& a = slots[slots_of[4 * i]];
    const Value& b = slots[slots_of[4 * i + 1]];
    if (ops[i] == ElementOp::where) return a.real > 0 ? b : slots[slots_of[4 * i + 2]];
    if (!is_held_as_real(operand_types[i])) {
      return as_type(types[i], integer_result(ops[i], a.integer, b.integer));
    }
    if (ops[i] == ElementOp::cast) return as_type(types[i], a.real);
    return Value{real_result(ops[i], a.real, b.real), 0};
  }

  template <SlotValue From>
  LAMINA_DEVICE static Value as_type(ElementType to, From x) {
    if (is_held_as_real(to)) return Value{converted<T>(to, x), 0};
    return Value{0, converted<std::int64_t>(to, x)};
  }

  LoopNest loop;
  ElementType type;
  std::size_t load_count;
  std::size_t constant_count;
  std::size_t instruction_count;
  std::size_t result;

  std::array<void*, max_formula_inputs> data{};
  std::array<DType, max_formula_inputs> data_types{};
  std::array<Index, max_formula_inputs> offsets{};
  std::array<Index, max_formula_inputs * max_axes> strides{};

  std::array<std::uint8_t, max_formula_steps> load_inputs{};
  std::array<ElementType, max_formula_steps> load_types{};
  std::array<T, max_formula_steps> reals{};
  std::array<std::int64_t, max_formula_steps> integers{};

  std::array<ElementOp, max_formula_steps> ops{};
  std::array<ElementType, max_formula_steps> types{};
  std::array<ElementType, max_formula_steps> operand_types{};
  // Each instruction has the slots of three operands, and then that of its result.
  std::array<std::uint8_t, 4 * max_formula_steps> slots_of{};
};

template <concepts::Scalar T>
struct MapExpression {
  DeviceExpression<T> expression;
  StridedArray out;

  LAMINA_DEVICE void operator()(Index i) const {
    const LoopPosition position{expression.loop, i};
    const auto value = expression.evaluate(position);
    const Index offset = position.offset_in(out);
    const ElementType type = expression.type;
    if (type == ElementType::real) {
      static_cast<T*>(out.data)[offset] = value.real;
    } else if (type == ElementType::boolean) {
      static_cast<std::uint8_t*>(out.data)[offset] = truth<std::uint8_t>(value.real > 0);
    } else {
      store_integer(out.data, offset, type, value.integer);
    }
  }
};

// A job for `reduce_slices` that reduces an expression. `Total` is double or a 64-bit integer.
template <concepts::Scalar T, SlotValue Total>
struct ReduceExpression {
  using State = Reduced<Total>;

  DeviceExpression<T> expression;
  ReductionOp op;
  void* out;

  LAMINA_DEVICE State start() const { return State::start(op); }
  LAMINA_DEVICE State take(ElementIndex element) const {
    const auto value = expression.evaluate(LoopPosition{expression.loop, element.offset});
    if constexpr (std::is_integral_v<Total>) {
      return State{value.integer, element.position};
    } else {
      return State{value.real, element.position};
    }
  }
  LAMINA_DEVICE State merge(State a, State b) const { return a.merge(op, b); }
  LAMINA_DEVICE void finish(Index slice, State state) const {
    state.template store<T>(op, out, slice);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
