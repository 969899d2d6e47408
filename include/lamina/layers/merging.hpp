// Layers that make one tensor of several, element by element.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "lamina/layers/activations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// The elementwise sum of two or more inputs of one shape. Nothing broadcasts.
struct Add {
  static constexpr std::string_view name = "Add";

 private:
  friend detail::PartAccess;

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

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape... In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(In) > 1, "Multiply needs two or more inputs") &&
           LAMINA_NEEDS(detail::ShapesToMerge<In...>::alike, "Multiply needs inputs of one shape");
  }

  template <concepts::StaticShape... In>
    requires detail::ShapesToMerge<In...>::alike
  using Bound = detail::BoundMultiply<typename detail::ShapesToMerge<In...>::Front, sizeof...(In)>;
};

}  // namespace lamina
