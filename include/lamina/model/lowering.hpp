// Walks a network's type in order, inferring shapes and telling a builder about each layer.
//
// A builder has add<Layer, Inputs...>(sources), which returns the number of the layer's output, and
// enter(name) and leave(), which bracket the children of a composition.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "lamina/layers/layer.hpp"

namespace lamina::detail {

// What flows into a layer: the type of each tensor, and the number that the builder gave it.
// After a mistake an Unmet flows instead, which later layers pass along for the Model to report.
template <Field... F>
struct Values {
  std::array<std::size_t, sizeof...(F)> numbers{};
};

template <class Flow>
inline constexpr bool is_one_shape = false;
template <concepts::StaticShape S>
inline constexpr bool is_one_shape<Values<S>> = true;

template <class L, class... In>
concept Binds = requires { typename L::template Bound<In...>; };

template <concepts::Layer L, Field... In>
using BoundLayer = typename L::template Bound<In...>;

// How one kind of layer is walked. Each composition specialises it.
template <concepts::Layer L>
struct Lowering {
  template <Field... In>
  static constexpr auto walk(auto& builder, Values<In...> input) {
    if constexpr (is_unmet<decltype(verdict_of<L, In...>())>) {
      return verdict_of<L, In...>();
    } else if constexpr (!Binds<L, In...>) {
      return about<L, In...>(LAMINA_NEEDS(
          false, "this layer needs another number of inputs, or another element type"));
    } else {
      using Output = typename BoundLayer<L, In...>::Output;
      return Values<Output>{builder.template add<L, In...>(input.numbers)};
    }
  }
};

// A type that derives from a composition, to give it a short name.
template <concepts::Layer L>
  requires(!std::same_as<L, typename L::Composition>)
struct Lowering<L> : Lowering<typename L::Composition> {};

// Walks L as the child of this name, and returns its output or an Unmet.
template <concepts::Layer L, class Flow>
constexpr auto lower(auto& builder, Printable auto name, Flow input) {
  if constexpr (is_unmet<Flow>) {
    return input;
  } else {
    builder.enter(name);
    const auto output = Lowering<L>::walk(builder, input);
    builder.leave();
    return output;
  }
}

// Walks a whole network. Its inputs are the first values.
template <concepts::Layer Net, Field... In>
constexpr auto lower_network(auto& builder, List<In...> /*inputs*/) {
  Values<In...> input;
  for (std::size_t i = 0; i < sizeof...(In); ++i) input.numbers[i] = i;
  auto output = Lowering<Net>::walk(builder, input);
  if constexpr (is_unmet<decltype(output)> || is_one_shape<decltype(output)>) {
    return output;
  } else {
    return about<decltype(output)>(
        LAMINA_NEEDS(false, "Model needs a network with one output, of the model's scalar"));
  }
}

template <class Bound>
constexpr std::span<const Parameter> parameters_of() {
  if constexpr (requires { Bound::parameters; }) {
    return Bound::parameters;
  } else {
    return {};
  }
}

constexpr Index count_trained(std::span<const Parameter> parameters) {
  Index count = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::trained) count += parameter.shape.product();
  }
  return count;
}

// The builder that runs at compile time.
struct ParameterCounter {
  Index total = 0;

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    total += count_trained(parameters_of<BoundLayer<L, In...>>());
    return 0;
  }
  constexpr void enter(Printable auto /*name*/) {}
  constexpr void leave() {}
};

template <concepts::Layer Net, class Inputs>
constexpr Index count_parameters() {
  ParameterCounter counter;
  lower_network<Net>(counter, Inputs{});
  return counter.total;
}

// The Values or the Unmet that comes out of a network.
template <concepts::Layer Net, class Inputs>
using Outcome = decltype(lower_network<Net>(std::declval<ParameterCounter&>(), Inputs{}));

}  // namespace lamina::detail
