// Describes the three passes of a convolution as GEMMs for implicit_gemm.hpp. With X the im2col
// matrix of x, and one GEMM for each group:
//
//   y = X weight        dweight += X^T dy        dx = (the im2col matrix of dy) weight^T
//
// With a stride, a tap of the filter falls on only some inputs. The inputs are therefore divided
// into phases by their remainder modulo the stride, and each phase of dx is a GEMM over its taps.
#pragma once

#include <algorithm>
#include <numeric>

#include "lamina/backend/cuda/conv/implicit_gemm.hpp"
#include "lamina/backend/cuda/conv/operands.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// The callers have checked that all extents are below `index_limit`.
constexpr int narrow(Index extent) { return static_cast<int>(extent); }

// A stride beyond the padded input gives one window, as that extent does. Likewise a dilation is
// unused if there is one tap.
constexpr int stride_of(const WindowAxis& axis) {
  return narrow((std::min)(axis.stride, axis.padded()));
}
constexpr int dilation_of(const WindowAxis& axis) {
  return axis.kernel > 1 ? narrow(axis.dilation) : 1;
}

template <concepts::Scalar T>
Im2col<T> im2col_of(const Geometry& g, Index batch, const T* x) {
  const auto steps = [](const WindowAxis& axis) {
    return WindowSteps{narrow(axis.in),   narrow(-axis.padding),  stride_of(axis),
                       dilation_of(axis), IntDivisor{axis.out()}, IntDivisor{axis.kernel}};
  };
  return Im2col<T>{x,
                   steps(g.y),
                   steps(g.x),
                   {narrow(g.in_channels)},
                   IntDivisor{g.group_inputs()},
                   narrow(batch * g.y.out() * g.x.out()),
                   narrow(g.depth()),
                   g.group_inputs() % 4 == 0 && are_aligned(x)};
}

// One GEMM whose result is a row-major matrix.
template <concepts::Scalar T, class Left>
struct DensePart {
  Left a;
  DenseColumns<T> b;
  int depth;
  ResultRule<T> rule;
  T* result;
  int rows;

  LAMINA_DEVICE T* row(int i) const {
    return i < rows ? result + Index{i} * b.stride.elements : nullptr;
  }

  LAMINA_DEVICE DensePart in_group(int group) const {
    DensePart part = *this;
    part.a.data += group * a.channels.value();
    part.b.data += group * b.columns;
    part.result += group * b.columns;
    if (rule.bias != nullptr) part.rule.bias += group * b.columns;
    return part;
  }
};

template <concepts::Scalar T>
struct OutputProduct {
  using Scalar = T;
  using Part = DensePart<T, WindowRows<T>>;
  static constexpr bool leaves_partial_sums = false;
  static constexpr bool finishes_partial_sums = false;

  OutputProduct(const Geometry& g, const ConvolutionOperands<T>& op)
      : rows(narrow(op.batch * g.y.out() * g.x.out())),
        columns(narrow(g.group_outputs())),
        depth(narrow(g.depth())),
        parts(narrow(g.groups)),
        first{{im2col_of(g, op.batch, op.x)},
              {op.weight,
               depth,
               columns,
               {narrow(g.out_channels)},
               columns % 4 == 0 && are_aligned(op.weight)},
              depth,
              {op.bias, op.activation == Activation::relu, false,
               columns % 4 == 0 && are_aligned(op.bias, op.y)},
              op.y,
              rows} {}

  LAMINA_DEVICE Part part(int group, int /*split*/) const { return first.in_group(group); }

  int rows;
  int columns;
  int depth;
  int parts;
  Part first;
};

template <concepts::Scalar T>
struct WeightGradientProduct {
  using Scalar = T;
  using Part = DensePart<T, WindowColumns<T>>;
  static constexpr bool leaves_partial_sums = true;
  static constexpr bool finishes_partial_sums = false;

  WeightGradientProduct(const Geometry& g, const ConvolutionOperands<T>& op)
      : rows(narrow(g.depth())),
        columns(narrow(g.group_outputs())),
        depth(narrow(op.batch * g.y.out() * g.x.out())),
        parts(narrow(g.groups)),
        first{{im2col_of(g, op.batch, op.x)},
              {op.dy,
               depth,
               columns,
               {narrow(g.out_channels)},
               columns % 4 == 0 && are_aligned(op.dy)},
              depth,
              {nullptr, false, true, columns % 4 == 0 && are_aligned(op.dweight)},
              op.dweight,
              rows} {}

  Index weights() const { return Index{rows} * first.b.stride.elements; }

  // Makes each split write a whole gradient to `memory`, and returns the kernel that adds them up.
  PartialSums<T> write_splits_to(T* memory, Index splits) {
    const auto sums = PartialSums<T>::of(memory, first.result, weights(), splits);
    first.result = memory;
    first.rule = ResultRule<T>{.wide = columns % 4 == 0};
    return sums;
  }

  LAMINA_DEVICE Part part(int group, int split) const {
    Part one = first.in_group(group);
    one.result += Index{split * rows} * first.b.stride.elements;
    return one;
  }

  int rows;
  int columns;
  int depth;
  int parts;
  Part first;
};

// The phases of one axis. Phase p has the inputs p, p + stride and so on.
struct Phases {
  explicit Phases(const WindowAxis& axis)
      : inputs(narrow(axis.in)),
        kernel(narrow(axis.kernel)),
        padding(narrow(axis.padding)),
        dilation(dilation_of(axis)),
        stride(stride_of(axis)),
        tap_step(stride.value() / std::gcd(stride.value(), dilation)),
        count((std::min)(stride.value(), inputs)),
        most_taps(divide_up(kernel, tap_step.value())),
        fewer_taps((std::max)(most_taps.value() - 1, 1)),
        steps{narrow(axis.out()),
              0,
              1,
              -dilation / std::gcd(stride.value(), dilation),
              IntDivisor{divide_up(inputs, stride.value())},
              most_taps} {}

  struct Phase {
    int first_tap;
    int taps;
    // These say which elements of dy each input of the phase gathers.
    WindowSteps steps;
  };

  LAMINA_DEVICE Phase at(int phase) const {
    // Whole strides are added, so that the number to divide is not negative.
    const int margin = stride.divide((kernel - 1) * dilation).quotient + 1;
    const int offset = phase + padding + margin * stride.value();
    int tap = 0;
    while (tap < kernel && stride.divide(offset - tap * dilation).remainder != 0) ++tap;
    Phase found{tap, 0, steps};
    if (tap == kernel) return found;
    found.taps = tap_step.divide(kernel - 1 - tap).quotient + 1;
    found.steps.start = stride.divide(offset - tap * dilation).quotient - margin;
    if (found.taps < most_taps.value()) found.steps.taps = fewer_taps;
    return found;
  }

  int inputs;
  int kernel;
  int padding;
  int dilation;
  IntDivisor stride;
  // The taps of a phase are this far apart in the filter.
  IntDivisor tap_step;
  IntDivisor count;
  IntDivisor most_taps;
  IntDivisor fewer_taps;
  WindowSteps steps;
};

template <concepts::Scalar T>
struct InputGradientProduct {
  using Scalar = T;
  static constexpr bool leaves_partial_sums = false;
  static constexpr bool finishes_partial_sums = true;

  struct Part {
    WindowRows<T> a;
    TransposedTaps<T> b;
    int depth;
    ResultRule<T> rule;
    T* dx;
    int pixel_stride;
    // These say which input each row is, as windows of one tap.
    WindowSteps y;
    WindowSteps x;

    LAMINA_DEVICE T* row(int i) const {
      const auto [image_rows, column] = x.windows.divide(i);
      const auto [sample, image_row] = y.windows.divide(image_rows);
      const int top = y.start + image_row * y.stride;
      const int left = x.start + column * x.stride;
      if (i >= a.rows || top >= y.inputs || left >= x.inputs) return nullptr;
      return dx + Index{(sample * y.inputs + top) * x.inputs + left} * pixel_stride;
    }
  };

  InputGradientProduct(const Geometry& g, const ConvolutionOperands<T>& op)
      : y(g.y),
        x(g.x),
        rows(narrow(op.batch) * y.steps.windows.value() * x.steps.windows.value()),
        columns(narrow(g.group_inputs())),
        depth(y.most_taps.value() * x.most_taps.value() * narrow(g.group_outputs())),
        parts(narrow(g.groups) * y.count.value() * x.count.value()) {
    const IntDivisor outputs{g.group_outputs()};
    const RowStride<T> filters{narrow(g.out_channels)};
    const bool in_fours = outputs.value() % 4 == 0;
    const auto inputs_of = [](const Phases& p) {
      return WindowSteps{p.inputs, 0, p.stride.value(), 0, p.steps.windows, IntDivisor{}};
    };
    first = Part{
        {{op.dy, y.steps, x.steps, filters, outputs, rows, depth, in_fours && are_aligned(op.dy)}},
        {op.weight, columns, outputs, filters, x.most_taps,
         y.most_taps.value() > 1 ? y.tap_step.value() * x.kernel * columns : 0,
         x.most_taps.value() > 1 ? x.tap_step.value() * columns : 0, depth,
         in_fours && are_aligned(op.weight)},
        depth,
        {op.dx_bias, false, false, columns % 4 == 0 && are_aligned(op.dx_bias, op.dx)},
        op.dx,
        narrow(g.in_channels),
        inputs_of(y),
        inputs_of(x)};
  }

  LAMINA_DEVICE Part part(int index, int /*split*/) const {
    const auto [other_phases, x_phase] = x.count.divide(index);
    const auto [group, y_phase] = y.count.divide(other_phases);
    const Phases::Phase down = y.at(y_phase);
    const Phases::Phase across = x.at(x_phase);
    const int outputs = first.b.outputs.value();
    Part one = first;
    one.depth = one.a.columns = one.b.depth = down.taps * across.taps * outputs;
    one.a.data += group * outputs;
    one.a.y = down.steps;
    one.a.x = across.steps;
    const int first_tap = one.depth > 0 ? down.first_tap * x.kernel + across.first_tap : 0;
    one.b.data += Index{first_tap * columns} * first.b.stride.elements + group * outputs;
    // The compiler then sees that both operands divide by the same numbers.
    one.b.outputs = one.a.channels;
    one.b.taps_across = across.steps.taps;
    one.dx += group * columns;
    if (one.rule.bias != nullptr) one.rule.bias += group * columns;
    one.y.start = y_phase;
    one.x.start = x_phase;
    return one;
  }

  Phases y;
  Phases x;
  int rows;
  int columns;
  // This is the depth of the phase with the most taps.
  int depth;
  int parts;
  Part first{};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
