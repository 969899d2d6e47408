// Defines `Concat`, which joins its inputs along one axis.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/merging.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This kernel copies a matrix between two arrays whose rows have different strides. Each call
// copies the part of a row that `columns` covers, which is one element or one SIMD vector.
template <concepts::Scalar T>
struct CopyRows {
  T* to;
  Index to_stride;
  const T* from;
  Index from_stride;

  LAMINA_HOST_DEVICE void operator()(Index row, auto columns) const {
    columns.store(to + row * to_stride, columns.load(from + row * from_stride));
  }
};

// Returns one extent of the result of joining the shapes `In` along `joined`. On any other axis, a
// static extent of one input fixes the dynamic extents of the others.
template <concepts::Shape... In>
constexpr Index joined_extent(int joined, int axis) {
  if (axis != joined) return (std::max)({extent_of<In>(axis)...});
  return ((extent_of<In>(axis) == dynamic) || ...) ? dynamic : (extent_of<In>(axis) + ...);
}

// The member `type` is that result's shape.
template <int Axis, class EachAxis, concepts::Shape... In>
struct JoinedShape;
template <int Axis, int... EachAxis, concepts::Shape... In>
struct JoinedShape<Axis, std::integer_sequence<int, EachAxis...>, In...>
    : ShapeOfExtents<joined_extent<In...>(Axis, EachAxis)...> {};

// Implements `Concat` for the input shapes `In`, where `Axis` is counted from 0 within a sample. It
// treats the output's memory as a matrix, in which each row is a chunk of the first input, then a
// chunk of the second, and so on.
template <int Axis, concepts::Shape... In>
struct BoundConcat {
  using Front = typename ShapesToMerge<In...>::Front;
  using Output =
      typename JoinedShape<Axis, std::make_integer_sequence<int, Front::rank>, In...>::type;

  // Images are joined in the channels-last layout, since the layers around them are usually
  // convolutions, which use it.
  static constexpr bool image = Front::rank == 3;
  static constexpr Traits traits{.layout = image ? Layout::channels_last : Layout::plain,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .definition = {.computes = Computes::concat, .axis = Axis}};
  // Sequences can be fed one time step at a time, unless they are joined along time.
  static constexpr bool streams = Axis > 0;

  static void sizes(LayerSizes& layer) {
    layer.output = layer.inputs[0];
    for (std::size_t i = 1; i < sizeof...(In); ++i) {
      for (int axis = 0; axis < Front::rank; ++axis) {
        SymInt& extent = layer.output[to_size(axis)];
        if (axis != Axis) layer.require_equal(extent, layer.input(i, axis));
        if (axis == Axis) extent = extent + layer.input(i, axis);
      }
    }
  }

  // Describes a batch as a matrix with a row for each position of the axes that come before `Axis`
  // in memory. In an image the channels come last, so joining along them gives a row for each
  // pixel.
  static RowGrid grid_of(ExtentsOf<Batched<Output>> extents) {
    if constexpr (image) extents = {extents[0], extents[2], extents[3], extents[1]};
    const AxisSlices lines = slices_along(extents, image && Axis == 0 ? 3 : Axis + int{!image});
    return {.rows = lines.outer, .columns = lines.length * lines.inner};
  }

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    T* y = context.output().data();
    const Index width = grid_of(context.output().extents()).columns;
    for_each_input<sizeof...(In)>([&](auto input) {
      const auto x = context.template input<decltype(input)::value>();
      const RowGrid chunks = grid_of(x.extents());
      for_each_cell<T>(context.queue(), chunks, CopyRows<T>{y, width, x.data(), chunks.columns});
      y += chunks.columns;
    });
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    const T* dy = context.output_gradient().data();
    const Index width = grid_of(context.output_gradient().extents()).columns;
    for_each_input<sizeof...(In)>([&](auto input) {
      const auto dx = context.template input_gradient<decltype(input)::value>();
      const RowGrid chunks = grid_of(dx.extents());
      for_each_cell<T>(context.queue(), chunks, CopyRows<T>{dx.data(), chunks.columns, dy, width});
      dy += chunks.columns;
    });
  }
};

// Returns whether the shape `One` can be joined along an axis with the shapes `All`, which include
// it. It needs their rank, and their extents on the other axes.
template <concepts::Shape One, concepts::Shape... All>
constexpr bool joins_along(int joined) {
  for (int axis = 0; axis < One::rank; ++axis) {
    const Index extent = extent_of<One>(axis);
    if (axis == joined || extent == dynamic) continue;
    if (extent != joined_extent<All...>(joined, axis)) return false;
  }
  return ((One::rank == All::rank) && ...);
}

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Joins two or more inputs along one axis, as `torch.cat` does. Their other extents must agree.
/// The only option is `Dim` (default 1, which is a sample's first axis).
template <class... Options>
struct Concat {
  static constexpr std::string_view name = "Concat";

 private:
  friend detail::PartAccess;
  using Spelling = Concat;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  // Converts `Dim`, in which the batch is axis 0, to an axis of one sample.
  static constexpr int axis(int rank) {
    const int chosen = Given::template get<dim>(1);
    return chosen < 0 ? rank + chosen : chosen - 1;
  }

  template <concepts::Shape... In>
  static constexpr auto requirements() {
    using Front = typename detail::ShapesToMerge<In...>::Front;
    return LAMINA_NEEDS(Given::only({dim}), "Concat takes no option but Dim, once") &&
           LAMINA_NEEDS(sizeof...(In) > 1, "Concat needs two or more inputs") &&
           LAMINA_NEEDS(axis(Front::rank) >= 0 && axis(Front::rank) < Front::rank,
                        "Concat needs a Dim that its inputs have, other than the batch's Dim<0>") &&
           LAMINA_NEEDS((detail::joins_along<In, In...>(axis(Front::rank)) && ...),
                        "Concat needs inputs whose shapes differ only along Dim");
  }

  template <concepts::Shape... In>
  using Bound = detail::BoundConcat<axis(detail::ShapesToMerge<In...>::Front::rank), In...>;
};

}  // namespace lamina
