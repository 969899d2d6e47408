// Writes the resizing of an image or a signal as gathers, one axis at a time. The indices and the
// weights are terms too, and are computed in the model's scalar type, as PyTorch computes them.
#pragma once

#include <algorithm>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the real numbers 0, 1 and so on, as a vector of this size.
LAMINA_LAZY Term real_positions(TermGraph& graph, const SymInt& size) {
  return cast(positions(graph, {size}, 0), ElementType::real);
}

// Returns the last position of an axis of this size, as an integer with no axes.
LAMINA_LAZY Term last_position(TermGraph& graph, const SymInt& size) {
  if (size.is_static()) return full_of_integer(graph, {}, ElementType::i64, size.constant - 1);
  return reshape(slice(positions(graph, {size}, 0), 0, size - 1, 1), {});
}

// Returns the quotient of two sizes as a real term with no axes. A divisor of zero counts as one.
LAMINA_LAZY Term ratio_of(TermGraph& graph, const SymInt& a, const SymInt& b) {
  if (!a.is_static() || !b.is_static()) {
    const Term dividend = real_count(graph, a);
    return dividend / maximum(real_count(graph, b), 1);
  }
  const auto divisor = static_cast<double>((std::max)(b.constant, Index{1}));
  return full(graph, {}, ElementType::real, static_cast<double>(a.constant) / divisor);
}

// Returns the distance between adjacent outputs, measured in inputs. That is `step` if it is
// positive, as it is for a scale factor, and otherwise follows from the sizes. As in PyTorch, an
// axis that keeps its size is copied, whatever the scale factor.
LAMINA_LAZY Term output_spacing(TermGraph& graph, const SymInt& given, const SymInt& size,
                                double step) {
  if (step == 0) return ratio_of(graph, given, size);
  const Term spacing = full(graph, {}, ElementType::real, step);
  if (size.is_static()) return spacing;
  return where(equal(real_count(graph, size - given), 0), 1, spacing);
}

// Resizes an axis by repeating or skipping elements. `step` is as in `output_spacing`. Each output
// copies the input under its first edge, or if `centred` is set, the one under its centre.
LAMINA_LAZY Term resize_nearest(Term x, int axis, const SymInt& size, double step = 0,
                                bool centred = false) {
  TermGraph& graph = *x.graph;
  const SymInt given = x.extent(axis);
  if (size == given) return x;
  const auto times = static_cast<Index>(size.estimate() / (std::max)(given.estimate(), 1.0));
  if (size == given * times && (step == 0 || step == 1 / static_cast<double>(times))) {
    Extents repeated = x.extents();
    repeated.insert(axis + 1, times);
    Extents extents = x.extents();
    extents[axis] = size;
    return reshape(expand(unsqueeze(x, only_axis(axis + 1)), repeated), extents);
  }
  // The small number stops a double from falling just short of a whole position. It is too small to
  // change a float, so a float is rounded as in PyTorch.
  const Term spacing = output_spacing(graph, given, size, step);
  const Term edge = real_positions(graph, size);
  const Term source = cast((centred ? edge + 0.5 : edge) * spacing + 1e-9, ElementType::i64);
  return index_select(x, axis, minimum(source, last_position(graph, given)));
}

// Resizes an axis by interpolating between the two nearest elements. `step` is as in
// `output_spacing`, and does not apply if the corners are aligned.
LAMINA_LAZY Term resize_linear(Term x, int axis, const SymInt& size, bool align_corners,
                               double step = 0) {
  TermGraph& graph = *x.graph;
  const SymInt given = x.extent(axis);
  if (size == given) return x;
  const Term last = last_position(graph, given);
  const Term position = real_positions(graph, size);
  const Term source =
      align_corners ? position * ratio_of(graph, given - 1, size - 1)
                    : maximum((position + 0.5) * output_spacing(graph, given, size, step) - 0.5, 0);
  const Term below = minimum(cast(source, ElementType::i64), last);
  const Term fraction = minimum(source - below, 1);
  const Term weight = unsqueeze(fraction, all_axes(x.rank()) & ~only_axis(axis));
  const Term low = index_select(x, axis, below);
  const Term high = index_select(x, axis, minimum(below + 1, last));
  const Term share = low * (1 - weight);
  return share + high * weight;
}

// Resizes an axis with Keys' cubic kernel over the four nearest elements, and repeats the edges
// beyond the ends. The arguments are those of `resize_linear`. PyTorch applies a scale factor here
// even if it leaves the size unchanged.
LAMINA_LAZY Term resize_cubic(Term x, int axis, const SymInt& size, bool align_corners,
                              double step = 0) {
  constexpr double a = -0.75;
  TermGraph& graph = *x.graph;
  const SymInt given = x.extent(axis);
  if (size == given && (step == 0 || step == 1 || align_corners)) return x;
  const Term last = last_position(graph, given);
  const Term position = real_positions(graph, size);
  const Term spacing =
      step == 0 ? ratio_of(graph, given, size) : full(graph, {}, ElementType::real, step);
  const Term source = align_corners ? position * ratio_of(graph, given - 1, size - 1)
                                    : (position + 0.5) * spacing - 0.5;
  const Term below = apply(ElementOp::floor, source);
  const Term fraction = source - below;
  Term y;
  for (int offset = -1; offset <= 2; ++offset) {
    const Term d = offset <= 0 ? fraction - offset : offset - fraction;
    const Term weight = offset == 0 || offset == 1 ? ((a + 2) * d - (a + 3)) * d * d + 1
                                                   : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
    const Term index = minimum(maximum(cast(below, ElementType::i64) + offset, 0), last);
    const Term elements = index_select(x, axis, index);
    const Term share = elements * unsqueeze(weight, all_axes(x.rank()) & ~only_axis(axis));
    y = y.exists() ? y + share : share;
  }
  return y;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
