// Declares the backend interface for the functions of traced code. Shapes are run-time data here,
// so one kernel serves every shape, and an operand has a stride for each axis, so slicing,
// transposing and broadcasting it are free. strided_kernels.hpp includes the implementations, and
// operations.hpp gives the conventions that all operations follow.
//
// Any extent may be 0. No result depends on the thread count.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int max_axes = 8;

// These are the element types of traced code, in the order in which PyTorch promotes them. `real`
// is the model's scalar type. A boolean is stored as a byte that is 0 or 1.
enum class ElementType : std::uint8_t { boolean, u8, i32, i64, real };

// An ElementOp is one step of an elementwise formula. Each gives PyTorch's result, also for NaN,
// infinities and signed zeros. Integer arithmetic wraps around at the width of the step's type.
enum class ElementOp : std::uint8_t {
  // These two have no operands. `load` reads an input and converts it to the step's type.
  load,
  constant,
  // This converts its operand to the step's type as `cast` does for tensors (ops/assign.hpp).
  // Anything but zero becomes true.
  cast,
  // These take one real number or integer. `sign` gives 0 for NaN.
  negate,
  abs,
  sign,
  relu,
  // These take one real number. `round` rounds a half to the even number.
  floor,
  ceil,
  round,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  erfc,
  // These take two operands of the step's type. Booleans are used only with `multiply`, `maximum`
  // and `minimum`, and `pow` takes only real numbers. A quotient of integers is rounded towards
  // zero, and is 0 if the divisor is.
  add,
  subtract,
  multiply,
  divide,
  pow,
  maximum,
  minimum,
  // These compare two operands of any one type, and give a boolean.
  less,
  less_equal,
  equal,
  not_equal,
  // This takes a boolean and two operands of the step's type.
  where,
};

constexpr int count_operands(ElementOp op) {
  if (op < ElementOp::cast) return 0;
  if (op < ElementOp::add) return 1;
  return op < ElementOp::where ? 2 : 3;
}

// A formula is a list of steps, and its result is that of the last one.
struct FormulaStep {
  ElementOp op = ElementOp::load;
  ElementType type = ElementType::real;
  // These are the positions of earlier steps. For `load`, the first is the number of the input.
  std::array<std::uint8_t, 3> operands{};
  // A constant has its value in `real` if that is its type, and otherwise in `integer`.
  double real = 0;
  std::int64_t integer = 0;
};

// These limits let a GPU kernel take a whole formula and its inputs as arguments.
inline constexpr std::size_t max_formula_steps = 64;
inline constexpr std::size_t max_formula_inputs = 12;

// An ElementProgram is a formula in the form that the kernels run. It is made once, when a network
// is planned, by `ElementProgram{std::span<const FormulaStep>}`. element_program.hpp defines it.
class ElementProgram;

// These are the extents of a nest of loops, outermost first. With a rank of 0 there is one element.
struct LoopNest {
  int rank = 0;
  std::array<Index, max_axes> extents{};
};

// Returns the number of positions in a nest of loops.
constexpr Index count_positions(const LoopNest& loop) {
  Index count = 1;
  for (int axis = 0; axis < loop.rank; ++axis) count *= loop.extents[to_size(axis)];
  return count;
}

// Returns the offset of the element that the loops visit at step `position`.
constexpr Index offset_at(const LoopNest& loop, Index position,
                          const std::array<Index, max_axes>& strides) {
  Index offset = 0;
  for (std::size_t axis = to_size(loop.rank); axis-- > 1; position /= loop.extents[axis]) {
    offset += position % loop.extents[axis] * strides[axis];
  }
  return loop.rank == 0 ? 0 : offset + position * strides[0];
}

// Element (i, j, ...) of a StridedArray is `data[offset + i * strides[0] + j * strides[1] + ...]`.
// A stride may be zero or negative. If `data` is null, the element is that index itself, as an
// integer, which is how a formula reads positions.
struct StridedArray {
  void* data = nullptr;
  DType type = DType::f32;
  Index offset = 0;
  std::array<Index, max_axes> strides{};
};

// An Expression has one element for each position of `loop`: the program's result for the elements
// of the inputs at that position. The planner has already merged the axes that can be merged.
struct Expression {
  const ElementProgram* program = nullptr;
  LoopNest loop{};
  std::span<const StridedArray> inputs{};
};

// A maximum or a minimum is NaN if any element is. `argmax` gives the position of the first largest
// element as a 64-bit integer, and counts NaN as the largest.
enum class ReductionOp : std::uint8_t { sum, max, min, argmax };

// These are the operands of `gather` and `scatter_add`. `indices` holds 64-bit integers, and it and
// `listed` have the extents of `loop`. `table` has them too, except along `axis`, where its extent
// is `length`. The element of `listed` at a position belongs to the element of `table` at the same
// position, with the index in place of the position along `axis`. The two have the same type, which
// is the model's scalar or an integer. An index that is out of range is skipped, and gathers zero.
// The table may have a stride of zero along other axes than `axis`, also in `scatter_add`.
struct IndexedOperands {
  LoopNest loop{};
  int axis = 0;
  Index length = 0;
  StridedArray table{};
  StridedArray indices{};
  StridedArray listed{};
};

// These describe one GEMM for each position of `stack`. The matrices are those at position 0, and
// the strides say how far each moves along each axis of the stack. `a` and `b` may stay in place.
template <concepts::Scalar T>
struct StackedGemm {
  LoopNest stack{};
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  std::array<Index, max_axes> a_strides{};
  std::array<Index, max_axes> b_strides{};
  std::array<Index, max_axes> c_strides{};
  bool accumulate = false;
};

// Returns a matrix in which each axis of extent 1 has a stride that `MatrixKernels` accepts.
template <concepts::ViewElement T>
Matrix<T> with_usual_strides(const Matrix<T>& m) {
  if (m.columns == 1 || m.column_stride == 1) {
    return Matrix<T>{m.data, m.rows, m.columns, m.rows == 1 ? m.columns : m.row_stride};
  }
  return Matrix<T>{m.data, m.rows, m.columns, m.rows == 1 ? 1 : m.row_stride, m.column_stride};
}

enum class RandomLaw : std::uint8_t { uniform, normal };

// Each device specialises this with the following functions.
// - map(queue, expression, out) stores each element of the expression. `out` has the type that
//   stores the formula's result. It may be one of the inputs, with the same strides.
// - reduce(queue, expression, op, slices, out) views the expression's elements, in the order of its
//   loop, as `slices`, and writes the [outer][inner] results to the contiguous array `out`. The
//   formula's result is a real number or a 64-bit integer, and so is each result.
// - cumsum(queue, slices, type, in, out) takes contiguous arrays of T or of 64-bit integers.
// - gather(queue, operands) writes `listed`, and scatter_add(queue, operands) adds it to `table`.
// - gemm(queue, operands) runs a StackedGemm. Any of M, N and K may be 0 or 1, and the stride of an
//   axis whose extent is 1 may be anything. Otherwise the matrices are as for `MatrixKernels`.
// - draw(queue, law, source, samples, size, out) fills `samples` rows of `size` random
//   numbers, which are uniform in [0, 1) or standard normal. A number depends only on
//   `source.stream()`, on `source.first_sample` plus its row, and on its column.
// - workspace(queue) returns the bytes of scratch memory that is enough for any of these.
template <concepts::Device D, concepts::Scalar T>
struct StridedKernels;

}  // namespace lamina::inline LAMINA_ISA::detail
