// Defines `Concat`, which joins its inputs along one axis.
#pragma once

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

// The member `type` is the shape `S` with the extent of `Axis` replaced by `Length`.
template <concepts::StaticShape S, int Axis, Index Length,
          class = std::make_index_sequence<S::rank>>
struct WithExtent;
template <concepts::StaticShape S, int Axis, Index Length, std::size_t... EachAxis>
struct WithExtent<S, Axis, Length, std::index_sequence<EachAxis...>>
    : ShapeOfExtents<(int{EachAxis} == Axis ? Length : extent_of<S>(EachAxis))...> {};

// Implements `Concat` for the input shapes `In`, where `Axis` is counted from 0 within a sample. It
// treats the output's memory as a matrix, in which each row is a chunk of the first input, then a
// chunk of the second, and so on.
template <int Axis, concepts::StaticShape... In>
struct BoundConcat {
  using Front = typename ShapesToMerge<In...>::Front;
  using Output = typename WithExtent<Front, Axis, (extent_of<In>(Axis) + ...)>::type;

  // Images are joined in the channels-last layout, since the layers around them are usually
  // convolutions, which use it.
  static constexpr bool image = Front::rank == 3;
  static constexpr Traits traits{.layout = image ? Layout::channels_last : Layout::plain,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .definition = {.computes = Computes::concat, .axis = Axis}};
  // Sequences can be fed one time step at a time, unless they are joined along time.
  static constexpr bool streams = Axis > 0;

  // One sample has a row for each position of the axes that come before `Axis` in memory. In an
  // image the channels come last, so joining along them gives a row for each pixel.
  static constexpr AxisSlices lines = slices_along<Front>(Axis);
  static constexpr Index rows_of_image =
      Axis == 0 ? lines.inner : lines.outer / extent_of<Front>(0);
  static constexpr Index rows = image ? rows_of_image : lines.outer;
  static constexpr Index width = Output::size / rows;

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    T* y = context.output().data();
    for_each_input<sizeof...(In)>([&](auto input) {
      const auto x = context.template input<decltype(input)::value>();
      constexpr Index chunk = RowOf<typename decltype(x)::Shape>::size / rows;
      for_each_cell<T>(context.queue(), {.rows = context.batch_size() * rows, .columns = chunk},
                       CopyRows<T>{y, width, x.data(), chunk});
      y += chunk;
    });
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    const T* dy = context.output_gradient().data();
    for_each_input<sizeof...(In)>([&](auto input) {
      const auto dx = context.template input_gradient<decltype(input)::value>();
      constexpr Index chunk = RowOf<typename decltype(dx)::Shape>::size / rows;
      for_each_cell<T>(context.queue(), {.rows = dx.size() / chunk, .columns = chunk},
                       CopyRows<T>{dx.data(), chunk, dy, width});
      dy += chunk;
    });
  }
};

// Returns whether two shapes have the same rank, and the same extents except along `free_axis`.
template <concepts::StaticShape A, concepts::StaticShape B>
constexpr bool same_except_along(int free_axis) {
  for (int axis = 0; axis < A::rank; ++axis) {
    if (axis != free_axis && extent_of<A>(axis) != extent_of<B>(axis)) return false;
  }
  return A::rank == B::rank;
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

  template <concepts::StaticShape... In>
  static constexpr auto requirements() {
    using Front = typename detail::ShapesToMerge<In...>::Front;
    return LAMINA_NEEDS(Given::only({dim}), "Concat takes no option but Dim, once") &&
           LAMINA_NEEDS(sizeof...(In) > 1, "Concat needs two or more inputs") &&
           LAMINA_NEEDS(axis(Front::rank) >= 0 && axis(Front::rank) < Front::rank,
                        "Concat needs a Dim that its inputs have, other than the batch's Dim<0>") &&
           LAMINA_NEEDS((detail::same_except_along<Front, In>(axis(Front::rank)) && ...),
                        "Concat needs inputs whose shapes differ only along Dim");
  }

  template <concepts::StaticShape... In>
  using Bound = detail::BoundConcat<axis(detail::ShapesToMerge<In...>::Front::rank), In...>;
};

}  // namespace lamina
