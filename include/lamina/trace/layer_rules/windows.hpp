// Writes the pools and the locally connected layer out as terms, for `grad`. Each of them slides a
// window over an image, and the rules handle one axis of the image at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lamina/backend/geometry.hpp"
#include "lamina/trace/layer_rules/layer_terms.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// In these terms, one axis of an image has been replaced by two. The first counts the windows, and
// the second counts the elements of one window.
struct Windows {
  // A position in the padding repeats the nearest element of its window.
  Term elements{};
  // This is nonzero except in the padding. It does not exist if no window has any.
  Term inside{};
  // This is what an average pool divides each window's sum by.
  Term divisors{};

  LAMINA_LAZY Term with_zero_padding() const {
    return inside.exists() ? where(inside, elements, 0) : elements;
  }
};

// Returns the windows that `path` describes, along one axis of x.
LAMINA_LAZY Windows unfold(Tracer& tracer, Term x, int axis, const WindowAxis& path) {
  const Index count = path.out();
  Index size = path.kernel;
  for (Index i = 0; i < count; ++i) size = (std::max)(size, path.window(i).size());

  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> inside;
  std::vector<std::int64_t> divisors;
  bool padded = false;
  bool in_order = count * size == path.in;
  for (Index i = 0; i < count; ++i) {
    const Range window = path.window(i);
    const Index start = path.adaptive > 0 ? window.begin : path.start(i);
    for (Index at = start; at < start + size; ++at) {
      const bool is_inside = at >= window.begin && at < window.end;
      const Index nearest = (std::max)((std::min)(at, window.end - 1), Index{0});
      padded = padded || !is_inside;
      in_order = in_order && nearest == std::ssize(indices);
      push_back(indices, nearest);
      push_back(inside, is_inside ? 1 : 0);
    }
    push_back(divisors, path.divisor(i));
  }

  const auto table = [&](const std::vector<std::int64_t>& numbers, Index columns) {
    Extents extents{count, columns};
    for (int later = axis + 1; later < x.rank(); ++later) extents.push_back(1);
    return tracer.constant(numbers.data(), DType::i64, extents);
  };
  Extents unfolded = x.extents();
  unfolded[axis] = count;
  unfolded.insert(axis + 1, size);
  // Windows that lie side by side need no copy.
  const Term listed =
      in_order ? x : index_select(x, axis, reshape(table(indices, size), {count * size}));
  return {.elements = reshape(listed, unfolded),
          .inside = padded ? table(inside, size) : Term{},
          .divisors = table(divisors, 1)};
}

LAMINA_LAZY Term average_along(Tracer& tracer, Term x, int axis, const WindowAxis& path) {
  const Windows windows = unfold(tracer, x, axis, path);
  const AxisSet within = only_axis(axis + 1);
  return squeeze(sum(windows.with_zero_padding(), within) / windows.divisors, within);
}

// A max pool gives a window's whole gradient to one element, which is the last NaN or else the
// first of the largest. So this ranks the elements in that way, and takes the one that ranks first.
LAMINA_LAZY Term maximum_along(Tracer& tracer, Term x, int axis, const WindowAxis& path) {
  const Term elements = unfold(tracer, x, axis, path).elements;
  const AxisSet within = only_axis(axis + 1);
  const SymInt size = elements.extent(axis + 1);
  const Term places = cast(positions(*x.graph, {size}, 0), ElementType::real);
  const Term place = unsqueeze(places, all_axes(elements.rank()) & ~within);
  const Term is_largest = equal(elements, reduce(ReductionOp::max, elements, within));
  const Term among_numbers = where(is_largest, -1 - place, -1 - static_cast<double>(size.constant));
  const Term rank = where(equal(elements, elements), among_numbers, place);
  const Term is_chosen = equal(rank, reduce(ReductionOp::max, rank, within));
  return squeeze(sum(where(is_chosen, elements, 0), within), within);
}

// The rows are pooled first, so that ties are decided in row-major order, as in the layer.
LAMINA_LAZY Term write_out_pool(const LayerTerms& layer) {
  const auto along =
      layer.definition.computes == Computes::max_pool ? maximum_along<> : average_along<>;
  const Geometry& geometry = *layer.definition.geometry;
  const Term x = layer.input();
  const Term rows = along(layer.tracer, x, x.rank() - 1, geometry.x);
  return x.rank() == 3 ? rows : along(layer.tracer, rows, 2, geometry.y);
}

// Each output pixel is a GEMM of its windows with its own filters.
LAMINA_LAZY Term write_out_locally_connected(const LayerTerms& layer) {
  const Geometry& g = *layer.definition.geometry;
  const Term x = layer.input();
  const Term rows = unfold(layer.tracer, x, 3, g.x).with_zero_padding();
  const Term windows = unfold(layer.tracer, rows, 2, g.y).with_zero_padding();
  // The depth of each GEMM runs over (kernel height, kernel width, channel), as the weight does in
  // memory.
  const Term patches =
      reshape(permute(windows, {2, 4, 0, 3, 5, 1}), {g.y.out(), g.x.out(), x.extent(0), g.depth()});
  const Term filters = reshape(permute(layer.tensor(0), {0, 1, 4, 5, 3, 2}),
                               {g.y.out(), g.x.out(), g.depth(), g.out_channels});
  const Term y = permute(multiply_stacks(patches, filters), {2, 3, 0, 1});
  return with_bias(y, layer.tensor(1));
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
