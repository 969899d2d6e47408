// Defines `ElementProgram`, which is an elementwise formula compiled for the kernels' interpreters.
//
// A program's values live in numbered slots. The inputs come first, then the constants, then the
// temporaries, and the result is last. A slot holds either a real number or a 64-bit integer.
// Booleans are the real numbers 0 and 1, so that comparisons and `where` run in SIMD vectors, and
// narrow integers are widened.
//
// The CPU also has an accumulator, which holds the result of the previous instruction in SIMD
// registers. A result that only the next instruction reads is never stored.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lamina/backend/strided.hpp"
#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether a slot holds this type as a real number.
constexpr bool is_held_as_real(ElementType type) {
  return type == ElementType::real || type == ElementType::boolean;
}

// This says what an instruction does to the accumulator. `call` runs a function on the slots
// instead, and then loads its result. `subtract_from` and `divide_into` take the accumulator as
// their right-hand side.
enum class AccumulatorOp : std::uint8_t {
  call,
  keep,
  nonzero,
  negate,
  abs,
  sign,
  relu,
  square,
  add,
  subtract,
  subtract_from,
  multiply,
  divide,
  divide_into,
  maximum,
  minimum,
  less,
  greater,
  less_equal,
  greater_equal,
  equal,
  not_equal,
  where,
};

struct ElementInstruction {
  ElementOp op = ElementOp::cast;
  ElementType type = ElementType::real;
  // This is the type of the last operand, which differs from `type` in a cast or a comparison.
  ElementType operand_type = ElementType::real;
  // These are slots. Operands that the instruction does not have repeat the first.
  std::array<std::uint8_t, 3> operands{};
  std::uint8_t result = 0;

  // The CPU loads the slot `first` into the accumulator if `loads` is set, applies `accumulator_op`
  // with the slot `second`, and stores the accumulator in `result` if `stores` is set.
  AccumulatorOp accumulator_op = AccumulatorOp::call;
  std::uint8_t first = 0;
  std::uint8_t second = 0;
  bool loads = false;
  bool stores = false;
};

class ElementProgram {
 public:
  struct Load {
    std::uint8_t input = 0;
    ElementType type = ElementType::real;
  };
  // A constant is in `real` or in `integer`, as its slot will hold it.
  struct Constant {
    double real = 0;
    std::int64_t integer = 0;
    bool is_real = true;
  };

  static constexpr std::size_t max_slots = max_formula_steps + 1;

  ElementProgram() = default;
  // Throws if the formula is empty or too long, or if a step reads one that does not precede it.
  LAMINA_LAZY explicit ElementProgram(std::span<const FormulaStep> steps);

  // Returns whether the formula only loads an input, which is then `loads[0]`.
  constexpr bool is_load() const { return instruction_count == 0; }
  constexpr std::size_t result_slot() const { return slot_count - 1; }

  ElementType type = ElementType::real;
  std::size_t load_count = 0;
  std::size_t constant_count = 0;
  std::size_t instruction_count = 0;
  std::size_t slot_count = 1;
  std::array<Load, max_formula_steps> loads{};
  std::array<Constant, max_formula_steps> constants{};
  std::array<ElementInstruction, max_formula_steps> instructions{};
};

// Turns a formula into a program. It drops the steps that the result does not need, and reuses the
// slot of a temporary after its last use.
class FormulaCompiler {
 public:
  FormulaCompiler(std::span<const FormulaStep> steps, ElementProgram& program)
      : steps_(steps.data()), count_(steps.size()), program_(program) {}

  LAMINA_LAZY LAMINA_NOINLINE void compile() {
    if (count_ == 0 || count_ > max_formula_steps) fail("a formula cannot have ", count_, " steps");
    const std::size_t last = count_ - 1;
    program_.type = steps_[last].type;
    find_uses();
    place_loads_and_constants();
    for (std::size_t i = 0; i < count_; ++i) {
      if (uses_[i] > 0 && count_operands(steps_[i].op) > 0) translate(i);
    }
    if (steps_[last].op == ElementOp::constant) {
      ElementInstruction& copy = program_.instructions[program_.instruction_count++];
      copy.type = copy.operand_type = program_.type;
      copy.accumulator_op = is_held_as_real(copy.type) ? AccumulatorOp::keep : AccumulatorOp::call;
      copy.loads = copy.stores = is_held_as_real(copy.type);
    }
    if (!program_.is_load()) program_.instructions[program_.instruction_count - 1].result = slots_;
    program_.slot_count = slots_ + std::size_t{1};
  }

 private:
  static std::size_t arity(const FormulaStep& step) { return to_size(count_operands(step.op)); }

  LAMINA_LAZY void find_uses() {
    uses_[count_ - 1] = 1;
    for (std::size_t i = count_; i-- > 0;) {
      for (std::size_t n = 0; uses_[i] > 0 && n < arity(steps_[i]); ++n) {
        if (steps_[i].operands[n] >= i) fail("step ", i, " of a formula reads a later step");
        ++uses_[steps_[i].operands[n]];
      }
    }
  }

  LAMINA_LAZY void place_loads_and_constants() {
    for (std::size_t i = 0; i < count_; ++i) {
      const FormulaStep& step = steps_[i];
      if (uses_[i] == 0 || step.op != ElementOp::load) continue;
      if (step.operands[0] >= max_formula_inputs) fail("a formula has too many inputs");
      program_.loads[program_.load_count++] = {step.operands[0], step.type};
      slot_of_[i] = slots_++;
    }
    for (std::size_t i = 0; i < count_; ++i) {
      const FormulaStep& step = steps_[i];
      if (uses_[i] == 0 || step.op != ElementOp::constant) continue;
      const double truth = step.integer != 0 ? 1 : 0;
      program_.constants[program_.constant_count++] = {
          step.type == ElementType::real ? step.real : truth, step.integer,
          is_held_as_real(step.type)};
      slot_of_[i] = slots_++;
    }
  }

  LAMINA_LAZY void translate(std::size_t position) {
    const FormulaStep& step = steps_[position];
    ElementInstruction& instruction = program_.instructions[program_.instruction_count++];
    instruction.op = step.op;
    instruction.type = step.type;
    instruction.operand_type = steps_[step.operands[arity(step) - 1]].type;
    for (std::size_t n = 0; n < 3; ++n) {
      instruction.operands[n] = slot_of_[step.operands[n < arity(step) ? n : 0]];
    }
    use_accumulator(step, instruction);
    // The result takes its slot before the operands free theirs, because an integer that overwrote
    // a narrower real number would also overwrite the next element.
    if (position + 1 < count_) {
      instruction.result = slot_of_[position] = free_count_ > 0 ? free_[--free_count_] : slots_++;
    }
    for (std::size_t n = 0; n < arity(step); ++n) {
      const std::uint8_t operand = step.operands[n];
      if (--uses_[operand] == 0 && arity(steps_[operand]) > 0) {
        free_[free_count_++] = slot_of_[operand];
      }
    }
    previous_ = position;
  }

  // Fills in the CPU's part of an instruction, and removes the previous instruction's store if it
  // is no longer needed.
  LAMINA_LAZY void use_accumulator(const FormulaStep& step, ElementInstruction& instruction) {
    if (!is_held_as_real(step.type) || !is_held_as_real(instruction.operand_type)) return;
    const bool binary = arity(step) == 2;
    const bool swapped = binary && step.operands[1] == previous_;
    const bool twice = binary && step.operands[0] == step.operands[1];
    const bool squares = twice && step.op == ElementOp::multiply;
    instruction.accumulator_op = squares ? AccumulatorOp::square : accumulator_op(step, swapped);
    if (instruction.accumulator_op == AccumulatorOp::call) return;
    instruction.first = instruction.operands[swapped ? 1 : 0];
    instruction.second = instruction.operands[swapped ? 0 : 1];
    instruction.loads = step.operands[swapped ? 1 : 0] != previous_;
    instruction.stores = true;
    if (!instruction.loads && uses_[previous_] == (squares ? 2 : 1)) {
      program_.instructions[program_.instruction_count - 2].stores = false;
    }
  }

  static AccumulatorOp accumulator_op(const FormulaStep& step, bool swapped) {
    using Op = AccumulatorOp;
    switch (step.op) {
      case ElementOp::cast:
        return step.type == ElementType::boolean ? Op::nonzero : Op::keep;
      case ElementOp::negate:
        return Op::negate;
      case ElementOp::abs:
        return Op::abs;
      case ElementOp::sign:
        return Op::sign;
      case ElementOp::relu:
        return Op::relu;
      case ElementOp::add:
        return Op::add;
      case ElementOp::subtract:
        return swapped ? Op::subtract_from : Op::subtract;
      case ElementOp::multiply:
        return Op::multiply;
      case ElementOp::divide:
        return swapped ? Op::divide_into : Op::divide;
      case ElementOp::maximum:
        return Op::maximum;
      case ElementOp::minimum:
        return Op::minimum;
      case ElementOp::less:
        return swapped ? Op::greater : Op::less;
      case ElementOp::less_equal:
        return swapped ? Op::greater_equal : Op::less_equal;
      case ElementOp::equal:
        return Op::equal;
      case ElementOp::not_equal:
        return Op::not_equal;
      case ElementOp::where:
        return Op::where;
      default:
        return Op::call;
    }
  }

  const FormulaStep* steps_;
  std::size_t count_;
  ElementProgram& program_;
  // This counts the reads of each step that have not been translated yet.
  std::array<int, max_formula_steps> uses_{};
  std::array<std::uint8_t, max_formula_steps> slot_of_{};
  std::array<std::uint8_t, max_formula_steps> free_{};
  std::size_t free_count_ = 0;
  std::uint8_t slots_ = 0;
  // This is the step whose result is in the accumulator.
  std::size_t previous_ = max_formula_steps;
};

template <int... Lazy>
ElementProgram::ElementProgram(std::span<const FormulaStep> steps) {
  FormulaCompiler{steps, *this}.compile<Lazy...>();
}

}  // namespace lamina::inline LAMINA_ISA::detail
