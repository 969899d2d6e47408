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

// Returns whether a step is one of the functions of a real number from `floor` to `erfc`.
constexpr bool is_function(ElementOp op) { return op >= ElementOp::floor && op <= ElementOp::erfc; }

// This is one step of a formula, with slots in place of the positions of steps.
struct ElementInstruction {
  ElementOp op = ElementOp::cast;
  ElementType type = ElementType::real;
  // This is the type of the last operand, which differs from `type` in a cast or a comparison.
  ElementType operand_type = ElementType::real;
  // Operands that the instruction does not have repeat the first.
  std::array<std::uint8_t, 3> operands{};
  std::uint8_t result = 0;
};

// The CPU runs each instruction as up to three of these: a load, an operation and a store.
struct AccumulatorStep {
  // The codes below `load` are those of `ElementOp`. Such a step takes the accumulator as its first
  // operand and `slot` as its second, and `cast` makes a boolean.
  enum Code : std::uint8_t {
    load = static_cast<std::uint8_t>(ElementOp::where) + 1,
    store,
    square,
    // These four take the accumulator as their second operand.
    subtract_from,
    divide_into,
    greater,
    greater_equal,
    // This runs the instruction whose number is `slot` without the accumulator.
    call,
    // These end the program, with and without storing the accumulator.
    store_and_stop,
    stop,
  };

  std::uint8_t code = stop;
  std::uint8_t slot = 0;
  // This is the last operand of `where`.
  std::uint8_t third = 0;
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
  };

  static constexpr std::size_t max_slots = max_formula_steps + 1;

  ElementProgram() = default;
  // Throws if the formula is empty or too long, or if a step reads one that does not precede it.
  LAMINA_LAZY explicit ElementProgram(std::span<const FormulaStep> steps);

  // Returns whether the formula only loads an input, which is then `loads[0]` and also the result.
  constexpr bool is_load() const { return instruction_count == 0; }
  constexpr std::size_t result_slot() const { return slot_count - 1; }

  ElementType type = ElementType::real;
  std::size_t load_count = 0;
  std::size_t constant_count = 0;
  std::size_t instruction_count = 0;
  std::size_t slot_count = 1;
  std::array<Load, max_formula_steps> loads{};
  std::array<Constant, max_formula_steps> constants{};
  std::array<ElementType, max_formula_steps> constant_types{};
  std::array<ElementInstruction, max_formula_steps> instructions{};
  std::array<AccumulatorStep, 3 * max_formula_steps> accumulator_steps{};
  // This counts the instructions that take much longer than an addition.
  std::size_t costly_count = 0;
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
      if (uses_[i] > 0 && arity(steps_[i]) > 0) translate(i, steps_[i]);
    }
    if (steps_[last].op == ElementOp::constant) {
      translate(last, {ElementOp::cast, program_.type, {static_cast<std::uint8_t>(last)}});
    }
    if (held_ != nothing) append(AccumulatorStep::store_and_stop, slot_of_[last]);
    program_.slot_count = program_.is_load() ? 1 : slots_;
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
      program_.constant_types[program_.constant_count] = step.type;
      ElementProgram::Constant& constant = program_.constants[program_.constant_count++];
      if (step.type == ElementType::real) constant.real = step.real;
      if (step.type == ElementType::boolean) constant.real = step.integer != 0 ? 1 : 0;
      if (!is_held_as_real(step.type)) constant.integer = step.integer;
      slot_of_[i] = slots_++;
    }
  }

  LAMINA_LAZY void translate(std::size_t position, const FormulaStep& step) {
    ElementInstruction& instruction = program_.instructions[program_.instruction_count++];
    instruction.op = step.op;
    instruction.type = step.type;
    instruction.operand_type = steps_[step.operands[arity(step) - 1]].type;
    for (std::size_t n = 0; n < 3; ++n) {
      instruction.operands[n] = slot_of_[step.operands[n < arity(step) ? n : 0]];
    }
    // The result takes its slot before the operands free theirs, because an integer that overwrote
    // a narrower real number would also overwrite the next element.
    const bool reuses = free_count_ > 0 && position + 1 < count_;
    instruction.result = reuses ? free_[--free_count_] : slots_++;
    const bool calls = !is_held_as_real(step.type) || !is_held_as_real(instruction.operand_type) ||
                       step.op == ElementOp::pow;
    if (calls || is_function(step.op)) ++program_.costly_count;
    if (calls) {
      store_unless_used(0);
      append(AccumulatorStep::call, program_.instruction_count - 1);
    } else {
      use_accumulator(step, instruction);
    }
    for (std::size_t n = 0; n < arity(step); ++n) {
      const std::uint8_t operand = step.operands[n];
      if (--uses_[operand] == 0 && arity(steps_[operand]) > 0) {
        free_[free_count_++] = slot_of_[operand];
      }
    }
    slot_of_[position] = instruction.result;
    held_ = calls ? nothing : position;
  }

  LAMINA_LAZY void use_accumulator(const FormulaStep& step, const ElementInstruction& instruction) {
    const bool binary = arity(step) == 2;
    const bool swapped = binary && step.operands[1] == held_;
    const bool squares = step.op == ElementOp::multiply && step.operands[0] == step.operands[1];
    if (step.operands[swapped ? 1 : 0] == held_) {
      store_unless_used(squares ? 2 : 1);
    } else {
      store_unless_used(0);
      append(AccumulatorStep::load, instruction.operands[0]);
    }
    if (step.op == ElementOp::cast && step.type == ElementType::real) return;
    auto code = static_cast<std::uint8_t>(step.op);
    if (squares) code = AccumulatorStep::square;
    if (swapped && step.op == ElementOp::subtract) code = AccumulatorStep::subtract_from;
    if (swapped && step.op == ElementOp::divide) code = AccumulatorStep::divide_into;
    if (swapped && step.op == ElementOp::less) code = AccumulatorStep::greater;
    if (swapped && step.op == ElementOp::less_equal) code = AccumulatorStep::greater_equal;
    // A function may use its result's slot as scratch memory.
    append(code, is_function(step.op) ? instruction.result : instruction.operands[swapped ? 0 : 1],
           instruction.operands[2]);
  }

  // Stores the accumulator, unless the next step's `reads` of it are the only uses of its value.
  void store_unless_used(int reads) {
    if (held_ != nothing && uses_[held_] > reads) append(AccumulatorStep::store, slot_of_[held_]);
  }

  void append(std::uint8_t code, std::size_t slot, std::uint8_t third = 0) {
    program_.accumulator_steps[length_++] = {code, static_cast<std::uint8_t>(slot), third};
  }

  static constexpr std::size_t nothing = max_formula_steps;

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
  std::size_t held_ = nothing;
  std::size_t length_ = 0;
};

template <int... Lazy>
ElementProgram::ElementProgram(std::span<const FormulaStep> steps) {
  FormulaCompiler{steps, *this}.compile<Lazy...>();
}

}  // namespace lamina::inline LAMINA_ISA::detail
