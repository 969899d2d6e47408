// Writes a convolution as slices and a GEMM. The convolution kernels are compiled for one device
// and scalar type, which are unknown to a function whose operands are all parameters or constants.
#pragma once

#include "lamina/trace/graph/joining.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Replaces an axis with two: the position within the kernel, and then the window.
LAMINA_LAZY Term windows_along(Term x, int axis, const WindowAxis& window) {
  const Term padded = pad(x, axis, window.padding, window.padded() - window.in);
  Extents extents = x.extents();
  extents[axis] = window.out();
  extents.insert(axis, window.kernel);
  Term windows = full(*x.graph, extents, x.type(), 0);
  for (Index i = 0; i < window.kernel; ++i) {
    const Term read = slice(padded, axis, i * window.dilation, window.out(), window.stride);
    windows = insert(windows, unsqueeze(read, only_axis(axis)), axis, i);
  }
  return windows;
}

// Images and weights have four axes, in PyTorch's order.
LAMINA_LAZY Term convolve_by_unfolding(const Geometry& g, Term x, Term weight) {
  const SymInt images = x.extent(0);
  const Term windows = permute(windows_along(windows_along(x, 3, g.x), 2, g.y), {0, 1, 2, 4, 3, 5});
  const Term columns = reshape(windows, {images, g.groups, g.depth(), g.y.out() * g.x.out()});
  const Term filters = reshape(weight, {g.groups, g.group_outputs(), g.depth()});
  return reshape(matmul(filters, columns), {images, g.out_channels, g.y.out(), g.x.out()});
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
