#pragma once

#include <cstddef>
#include <utility>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/merging.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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

template <concepts::StaticShape S, int Axis, Index Length,
          class = std::make_index_sequence<S::rank>>
struct WithExtent;
template <concepts::StaticShape S, int Axis, Index Length, std::size_t... Each>
struct WithExtent<S, Axis, Length, std::index_sequence<Each...>>
    : ShapeOfExtents<(int{Each} == Axis ? Length : extent_of<S>(Each))...> {};

// In memory the output is rows, each made of one piece from every input.
template <int Axis, concepts::StaticShape... In>
struct BoundConcat {
  using Front = typename ShapesToMerge<In...>::Front;
  using Output = typename WithExtent<Front, Axis, (extent_of<In>(Axis) + ...)>::type;

  // An image's neighbours are convolutions, so it is joined in their layout.
  static constexpr bool image = Front::rank == 3;
  static constexpr Traits traits{.layout = image ? Layout::channels_last : Layout::plain,
                                 .keeps_input = false,
                                 .keeps_output = false};
  static constexpr bool streams = Axis > 0;

  // A sample has a row for each position of the axes that are outside Axis in memory.
  static constexpr Lines lines = lines_along<Front>(Axis);
  static constexpr Index rows_of_image =
      Axis == 0 ? lines.inner : lines.outer / extent_of<Front>(0);
  static constexpr Index rows = image ? rows_of_image : lines.outer;
  static constexpr Index width = Output::size / rows;

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    T* y = context.output().data();
    for_each_source<sizeof...(In)>([&](auto source) {
      const auto x = context.template input<decltype(source)::value>();
      constexpr Index piece = RowOf<typename decltype(x)::Shape>::size / rows;
      for_each_cell<T>(context.queue(), {.rows = context.batch_size() * rows, .columns = piece},
                       CopyRows<T>{y, width, x.data(), piece});
      y += piece;
    });
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    const T* dy = context.output_gradient().data();
    for_each_source<sizeof...(In)>([&](auto source) {
      const auto dx = context.template input_gradient<decltype(source)::value>();
      constexpr Index piece = RowOf<typename decltype(dx)::Shape>::size / rows;
      for_each_cell<T>(context.queue(), {.rows = dx.size() / piece, .columns = piece},
                       CopyRows<T>{dx.data(), piece, dy, width});
      dy += piece;
    });
  }
};

template <concepts::StaticShape A, concepts::StaticShape B>
constexpr bool agree_but_for(int free_axis) {
  for (int axis = 0; axis < A::rank; ++axis) {
    if (axis != free_axis && extent_of<A>(axis) != extent_of<B>(axis)) return false;
  }
  return A::rank == B::rank;
}

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Joins two or more inputs along one axis, as `torch.cat` does. Their other extents must agree.
/// Option: `Dim` (1, a sample's first axis).
template <class... Options>
struct Concat {
  static constexpr std::string_view name = "Concat";

 private:
  friend detail::PartAccess;
  using Spelling = Concat;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  // Counted in a sample, without the batch.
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
           LAMINA_NEEDS((detail::agree_but_for<Front, In>(axis(Front::rank)) && ...),
                        "Concat needs inputs whose shapes differ only along Dim");
  }

  template <concepts::StaticShape... In>
  using Bound = detail::BoundConcat<axis(detail::ShapesToMerge<In...>::Front::rank), In...>;
};

}  // namespace lamina
