// Writes the resizing of an image or a signal as gathers, one axis at a time. The indices and the
// weights are terms too, and are computed in the model's scalar type, as PyTorch computes them.
#pragma once

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the real numbers 0, 1 and so on, as a vector of this size.
LAMINA_LAZY Term real_positions(TermGraph& graph, Index size) {
  return cast(positions(graph, {size}, 0), ElementType::real);
}

// Resizes a static axis by repeating or skipping elements.
LAMINA_LAZY Term resize_nearest(Term x, int axis, Index size) {
  const Index given = x.extent(axis).constant;
  if (size == given) return x;
  if (size % given == 0) {
    Extents repeated = x.extents();
    repeated.insert(axis + 1, size / given);
    Extents extents = x.extents();
    extents[axis] = size;
    return reshape(expand(unsqueeze(x, only_axis(axis + 1)), repeated), extents);
  }
  // The small number stops a double from falling just short of a whole position. It is too small to
  // change a float, so a float is rounded as in PyTorch.
  const double scale = static_cast<double>(given) / static_cast<double>(size);
  const Term source = real_positions(*x.graph, size) * scale + 1e-9;
  const Term index = minimum(cast(source, ElementType::i64), static_cast<double>(given - 1));
  return index_select(x, axis, index);
}

// Resizes a static axis by interpolating between the two nearest elements.
LAMINA_LAZY Term resize_linear(Term x, int axis, Index size, bool align_corners) {
  const Index given = x.extent(axis).constant;
  if (size == given) return x;
  const auto last = static_cast<double>(given - 1);
  const auto count = static_cast<double>(size);
  const Term position = real_positions(*x.graph, size);
  const Term source = align_corners ? position * (size > 1 ? last / (count - 1) : 0)
                                    : maximum((position + 0.5) * ((last + 1) / count) - 0.5, 0);
  const Term below = minimum(cast(source, ElementType::i64), last);
  const Term fraction = minimum(source - below, 1);
  const Term weight = unsqueeze(fraction, all_axes(x.rank()) & ~only_axis(axis));
  const Term low = index_select(x, axis, below);
  const Term high = index_select(x, axis, minimum(below + 1, last));
  const Term share = low * (1 - weight);
  return share + high * weight;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
