// Layers that make one tensor of several.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <utility>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/activations.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {
namespace detail {

template <class First, class... Rest>
struct ShapesToMerge {
  using Front = First;
  static constexpr bool alike = (std::same_as<First, Rest> && ...);
};

// Calls body(std::integral_constant<std::size_t, I>) for each I below Count.
template <std::size_t Count>
void for_each_source(const auto& body) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (body(std::integral_constant<std::size_t, I>{}), ...);
  }(std::make_index_sequence<Count>{});
}

struct AddAndActivate {
  Activation kind = Activation::none;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y, V a, V b) const {
    y = activate(kind, a + b);
  }
};

struct SumOfTerms {
  template <Lanes V, std::same_as<V>... More>
  LAMINA_HOST_DEVICE void operator()(V& y, V first, More... more) const {
    y = (first + ... + more);
  }
};

struct ProductOfFactors {
  template <Lanes V, std::same_as<V>... More>
  LAMINA_HOST_DEVICE void operator()(V& y, V first, More... more) const {
    y = (first * ... * more);
  }
};

// y = functor(every input)
template <class Context, std::size_t... I>
void merge_elements(const Context& context, const auto& functor,
                    std::index_sequence<I...> /*all*/) {
  for_each(context.queue(), context.output().size(), functor, context.output().data(),
           context.template input<I>().data()...);
}

template <concepts::StaticShape In, std::size_t Count>
struct BoundAdd {
  using Output = In;

  static constexpr Traits traits{.layout = Layout::any,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .flops = Index{Count - 1} * In::size};

  static void forward(const auto& context) {
    merge_elements(context, SumOfTerms{}, std::make_index_sequence<Count>{});
  }

  static void backward(const auto& context) {
    for_each_source<Count>([&](auto source) {
      const auto dx = context.template input_gradient<decltype(source)::value>();
      for_each(context.queue(), dx.size(), SumOfTerms{}, dx.data(),
               context.output_gradient().data());
    });
  }
};

// y = activation(a + b). The planner knows a sum of two, and fuses it with its neighbours.
template <concepts::StaticShape In>
struct BoundAdd<In, 2> {
  using Output = In;

  static constexpr Traits traits{.kind = Kind::add,
                                 .layout = Layout::any,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .in_place = true,
                                 .flops = In::size};

  static void forward(const auto& context) {
    merge_elements(context, AddAndActivate{context.activation()}, std::make_index_sequence<2>{});
  }

  // The planner gives both inputs the one gradient, and calls this only to undo an activation.
  static void backward(const auto& context) { undo_activation(context, context.activation()); }
};

template <concepts::StaticShape In, std::size_t Count>
struct BoundMultiply {
  using Output = In;

  static constexpr Traits traits{
      .layout = Layout::any, .keeps_output = false, .flops = Index{Count - 1} * In::size};

  static void forward(const auto& context) {
    merge_elements(context, ProductOfFactors{}, std::make_index_sequence<Count>{});
  }

  static void backward(const auto& context) {
    for_each_source<Count>([&](auto source) {
      differentiate<decltype(source)::value>(context, std::make_index_sequence<Count - 1>{});
    });
  }

  // dx = dy times the other factors. Dividing y by this one would fail at zero.
  template <std::size_t Own, std::size_t... Other>
  static void differentiate(const auto& context, std::index_sequence<Other...> /*others*/) {
    const auto dx = context.template input_gradient<Own>();
    for_each(context.queue(), dx.size(), ProductOfFactors{}, dx.data(),
             context.output_gradient().data(),
             context.template input<(Other < Own ? Other : Other + 1)>().data()...);
  }
};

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

}  // namespace detail

/// The elementwise sum of two or more inputs of one shape. Nothing broadcasts.
struct Add {
  static constexpr std::string_view name = "Add";

  template <concepts::StaticShape... In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(In) > 1, "Add needs two or more inputs") &&
           LAMINA_NEEDS(detail::ShapesToMerge<In...>::alike, "Add needs inputs of one shape");
  }

  template <concepts::StaticShape... In>
    requires detail::ShapesToMerge<In...>::alike
  using Bound = detail::BoundAdd<typename detail::ShapesToMerge<In...>::Front, sizeof...(In)>;
};

/// The elementwise product of two or more inputs of one shape. Nothing broadcasts.
struct Multiply {
  static constexpr std::string_view name = "Multiply";

  template <concepts::StaticShape... In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(In) > 1, "Multiply needs two or more inputs") &&
           LAMINA_NEEDS(detail::ShapesToMerge<In...>::alike, "Multiply needs inputs of one shape");
  }

  template <concepts::StaticShape... In>
    requires detail::ShapesToMerge<In...>::alike
  using Bound = detail::BoundMultiply<typename detail::ShapesToMerge<In...>::Front, sizeof...(In)>;
};

/// Joins two or more inputs along one axis, as `torch.cat` does. Their other extents must agree.
/// Option: `Dim` (1, a sample's first axis).
template <class... Options>
class Concat {
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  // Counted in a sample, without the batch.
  static constexpr int axis(int rank) {
    const int chosen = Given::template get<dim>(1);
    return chosen < 0 ? rank + chosen : chosen - 1;
  }

 public:
  static constexpr std::string_view name = "Concat";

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
