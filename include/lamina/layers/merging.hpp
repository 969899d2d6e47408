// Defines `Add` and `Multiply`, which combine several inputs of one shape element by element. In
// their kernels, `V` is a number or a SIMD vector.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "lamina/layers/activations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class First, class... Rest>
struct ShapesToMerge {
  using Front = First;
  static constexpr bool all_same = (std::same_as<First, Rest> && ...);
};

// Calls body(std::integral_constant<std::size_t, i>{}) for each i below `Count`, so that the body
// can use an input's index as a template argument.
template <std::size_t Count>
void for_each_input(const auto& body) {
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

// Calls functor(y, x0, x1, ...) for each element of the layer's output and inputs.
template <class Context, std::size_t... I>
void merge_elements(const Context& context, const auto& functor,
                    std::index_sequence<I...> /*all*/) {
  for_each(context.queue(), context.output().size(), functor, context.output().data(),
           context.template input<I>().data()...);
}

// Implements `Add` for `Count` inputs of shape `In`, where there are three or more.
template <concepts::Shape In, std::size_t Count>
struct BoundAdd {
  using Output = In;

  static constexpr Traits traits{.layout = Layout::any,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .flops = Index{Count - 1} * static_size<In>,
                                 .definition = {Computes::sum}};

  static void forward(const auto& context) {
    merge_elements(context, SumOfTerms{}, std::make_index_sequence<Count>{});
  }

  // Copies the output's gradient to each input's, as a sum of one term.
  static void backward(const auto& context) {
    for_each_input<Count>([&](auto input) {
      const auto dx = context.template input_gradient<decltype(input)::value>();
      for_each(context.queue(), dx.size(), SumOfTerms{}, dx.data(),
               context.output_gradient().data());
    });
  }
};

// Implements `Add` for two inputs, as in a residual block. The planner can fuse this sum into a
// batch norm, or fuse the next activation into it, which gives y = activation(a + b).
template <concepts::Shape In>
struct BoundAdd<In, 2> {
  using Output = In;

  static constexpr Traits traits{.kind = Kind::add,
                                 .layout = Layout::any,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .in_place = true,
                                 .flops = static_size<In>,
                                 .definition = {Computes::sum}};

  static void forward(const auto& context) {
    merge_elements(context, AddAndActivate{context.activation()}, std::make_index_sequence<2>{});
  }

  // The planner gives both inputs the same gradient buffer. It calls this function only if an
  // activation is fused, to apply that activation's derivative.
  static void backward(const auto& context) { activation_backward(context, context.activation()); }
};

// Implements `Multiply` for `Count` inputs of shape `In`.
template <concepts::Shape In, std::size_t Count>
struct BoundMultiply {
  using Output = In;

  static constexpr Traits traits{.layout = Layout::any,
                                 .keeps_output = false,
                                 .flops = Index{Count - 1} * static_size<In>,
                                 .definition = {Computes::product}};

  static void forward(const auto& context) {
    merge_elements(context, ProductOfFactors{}, std::make_index_sequence<Count>{});
  }

  static void backward(const auto& context) {
    for_each_input<Count>([&](auto input) {
      backward_to_input<decltype(input)::value>(context, std::make_index_sequence<Count - 1>{});
    });
  }

  // Computes the gradient of input `Own` as dy times all the other inputs. Dividing the output by
  // this input would fail where it is zero.
  template <std::size_t Own, std::size_t... Other>
  static void backward_to_input(const auto& context, std::index_sequence<Other...> /*others*/) {
    const auto dx = context.template input_gradient<Own>();
    for_each(context.queue(), dx.size(), ProductOfFactors{}, dx.data(),
             context.output_gradient().data(),
             context.template input<(Other < Own ? Other : Other + 1)>().data()...);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Adds two or more inputs of the same shape, element by element. It does not broadcast.
struct Add {
  static constexpr std::string_view name = "Add";

 private:
  friend detail::PartAccess;

  template <concepts::Shape... In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(In) > 1, "Add needs two or more inputs") &&
           LAMINA_NEEDS(detail::ShapesToMerge<In...>::all_same, "Add needs inputs of one shape");
  }

  template <concepts::Shape... In>
    requires detail::ShapesToMerge<In...>::all_same
  using Bound = detail::BoundAdd<typename detail::ShapesToMerge<In...>::Front, sizeof...(In)>;
};

/// Multiplies two or more inputs of the same shape, element by element. It does not broadcast.
struct Multiply {
  static constexpr std::string_view name = "Multiply";

 private:
  friend detail::PartAccess;

  template <concepts::Shape... In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(In) > 1, "Multiply needs two or more inputs") &&
           LAMINA_NEEDS(detail::ShapesToMerge<In...>::all_same,
                        "Multiply needs inputs of one shape");
  }

  template <concepts::Shape... In>
    requires detail::ShapesToMerge<In...>::all_same
  using Bound = detail::BoundMultiply<typename detail::ShapesToMerge<In...>::Front, sizeof...(In)>;
};

}  // namespace lamina
