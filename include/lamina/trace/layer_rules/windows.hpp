// Writes the pools and the locally connected layer out as terms, for `grad`. Each of them slides a
// window over an image, and the rules handle one axis of the image at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lamina/layers/conv/window.hpp"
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

// Returns the windows along a dynamic axis of x. Their positions are computed in each pass.
LAMINA_LAZY Windows unfold_dynamic(Term x, int axis, const WindowAxis& path) {
  TermGraph& graph = *x.graph;
  const SymInt in = x.extent(axis);
  const SymInt count = count_windows(path, in);
  SymInt size = path.kernel;
  if (path.adaptive > 0) size = path.adaptive == 1 ? in : divide_up(in, path.adaptive) + 1;
  Extents unfolded = x.extents();
  unfolded[axis] = count;
  unfolded.insert(axis + 1, size);
  // Windows that lie side by side need no copy.
  const bool is_whole = path.padding == 0 && path.overhang == 0;
  if (path.adaptive > 0 ? path.adaptive == 1 : is_whole && path.stride == path.kernel) {
    return {.elements = reshape(slice(x, axis, 0, count * size), unfolded),
            .divisors = real_count(graph, size)};
  }

  const auto number = [&](Index value) {
    return full_of_integer(graph, {}, ElementType::i64, value);
  };
  const Term input = positions(graph, {1, in}, 1);
  const Term length = slice(input, 1, in - 1, 1) + number(1);
  const Term window = positions(graph, {count, 1}, 0);
  Term start = window * number(path.stride) - number(path.padding);
  Term end = length;
  Term divisors = minimum(length + number(path.padding) - start, number(path.kernel));
  if (path.excludes_padding) {
    divisors = minimum(start + number(path.kernel), length) - maximum(start, number(0));
  }
  if (path.adaptive > 0) {
    start = window * length / number(path.adaptive);
    end = ((window + number(1)) * length + number(path.adaptive - 1)) / number(path.adaptive);
    divisors = end - start;
  }
  const Term at = start + positions(graph, {1, size}, 1);
  const Term nearest = maximum(minimum(at, end - number(1)), number(0));
  const AxisSet later = all_axes(x.rank() - axis + 1) & ~all_axes(2);
  return {.elements = reshape(index_select(x, axis, reshape(nearest, {count * size})), unfolded),
          .inside = is_whole && path.adaptive == 0 ? Term{} : unsqueeze(equal(at, nearest), later),
          .divisors = unsqueeze(divisors, later)};
}

// Returns the windows that `path` describes, along one axis of x.
LAMINA_LAZY Windows unfold(Tracer& tracer, Term x, int axis, const WindowAxis& path) {
  if (path.in == dynamic) return unfold_dynamic(x, axis, path);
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
