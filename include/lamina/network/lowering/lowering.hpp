// Walks a network's type in order, inferring shapes and telling a builder about each layer.
//
// A builder has add<Layer, Inputs...>(sources), which returns the number of the layer's output, and
// enter(name, loan) and leave(outputs, shape), which bracket the children of a composition.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/network/lowering/contract.hpp"
#include "lamina/plan/op_graph_writer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What flows into a layer: the type of each tensor, and the number that the builder gave it.
// After a mistake an Unmet flows instead, which later layers pass along for the Model to report.
template <Field... F>
struct Values {
  std::array<std::size_t, sizeof...(F)> numbers{};
};

// A model's inputs, with the `names` that it gave them.
template <class Labels, Field... F>
struct NamedValues : Values<F...> {
  static constexpr auto names = Labels::names;
};

// The Ith of a pack, found without recursion.
template <std::size_t I, class T>
struct Numbered {
  using Type = T;
};
template <class Numbers, class... T>
struct Numbering;
template <std::size_t... I, class... T>
struct Numbering<std::index_sequence<I...>, T...> : Numbered<I, T>... {};
template <std::size_t I, class T>
Numbered<I, T> numbered(const Numbered<I, T>&);
template <std::size_t I, class... T>
using Nth = typename decltype(numbered<I>(Numbering<std::index_sequence_for<T...>, T...>{}))::Type;

// Some of the values, by position.
template <std::size_t... I, Field... F>
constexpr Values<Nth<I, F...>...> select([[maybe_unused]] Values<F...> values) {
  return {{values.numbers[I]...}};
}

template <Field... A, Field... B>
constexpr Values<A..., B...> operator+(Values<A...> first, Values<B...> second) {
  Values<A..., B...> both;
  for (std::size_t i = 0; i < both.numbers.size(); ++i) {
    both.numbers[i] = i < sizeof...(A) ? first.numbers[i] : second.numbers[i - sizeof...(A)];
  }
  return both;
}

// How one kind of layer is walked. Each composition specialises it.
template <concepts::Layer L>
struct Lowering {
  template <Field... In>
  static constexpr auto walk(auto& builder, Values<In...> input) {
    if constexpr (is_unmet<decltype(layer_verdict<L, In...>())>) {
      return layer_verdict<L, In...>();
    } else {
      using Output = typename BoundLayer<L, In...>::Output;
      return Values<Output>{builder.template add<L, In...>(input.numbers)};
    }
  }
};

// The base of each composition, by which it is found from a type that derives from it in turn.
template <class Self>
struct Composed {};  // NOLINT(bugprone-crtp-constructor-accessibility): they are aggregates
template <class Self>
Self composition_of(const Composed<Self>*);
template <class L>
using CompositionOf = decltype(composition_of(static_cast<const L*>(nullptr)));

// A type that derives from a composition, to give it a short name.
template <concepts::Layer L>
  requires(!std::same_as<L, CompositionOf<L>>)
struct Lowering<L> : Lowering<CompositionOf<L>> {};

// How a layer is walked for this kind of flow. padding.hpp specialises it.
template <concepts::Layer L, class Flow>
struct Route : Lowering<L> {};

// The builder hears only of outputs that hold the model's scalar.
template <Field First, Field... Rest>
constexpr void leave(auto& builder, Values<First, Rest...> output) {
  builder.leave({output.numbers.data(), is_typed<First> ? 0 : output.numbers.size()},
                ShapeOf<First>::extents);
}

// Walks L as the child of this name, and returns its output or an Unmet. Compositions leave it to
// this to check that L is a layer, since a constraint on them would fail again at each use.
template <class L, class Flow>
constexpr auto lower(auto& builder, Printable auto name, Flow input,
                     const WeightSharing& sharing = {}) {
  if constexpr (is_unmet<Flow>) {
    return input;
  } else if constexpr (!concepts::Layer<L>) {
    return NoLayer<layer_needs_a_name_and_no_data_members, L>{};
  } else {
    builder.enter(name, sharing);
    auto output = Route<L, Flow>::walk(builder, input);
    if constexpr (!is_unmet<decltype(output)>) leave(builder, output);
    return output;
  }
}

template <Field... F>
constexpr auto as_outputs(Values<F...> outputs) {
  if constexpr ((concepts::StaticShape<F> && ...)) {
    return outputs;
  } else {
    return about<F...>(LAMINA_NEEDS(false, "Model needs outputs of the model's scalar"));
  }
}

// Walks a whole network. Its inputs, a `Start`, are the first values.
template <concepts::Layer Net, class Start>
constexpr auto lower_network(auto& builder) {
  Start input;
  for (std::size_t i = 0; i < input.numbers.size(); ++i) input.numbers[i] = i;
  auto output = Route<Net, Start>::walk(builder, input);
  if constexpr (is_unmet<decltype(output)>) {
    return output;
  } else {
    return as_outputs(output);
  }
}

// The builder that runs at compile time.
struct ParameterCounter {
  Index total = 0;
  std::uint64_t fingerprint = 0;  // of the parameters' shapes
  int depth = 0;
  int borrowing_from = 0;  // the depth, if positive
  bool tied = false;
  bool standardizes = false;  // whether there is a Standardize

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    const auto parameters = parameters_of<BoundLayer<L, In...>>();
    if (borrowing_from == 0) total += count_trained(parameters.subspan(tied ? 1 : 0));
    if (traits_of<BoundLayer<L, In...>>().standardized_run > 0) standardizes = true;
    for (const Parameter& parameter : parameters) {
      for (const Index extent : parameter.shape.values()) {
        fingerprint = (fingerprint + static_cast<std::uint64_t>(extent)) * 0x9E3779B97F4A7C15U;
      }
    }
    return 0;
  }
  constexpr void enter(Printable auto /*name*/, const WeightSharing& sharing) {
    ++depth;
    if (sharing.what == WeightSharing::What::all && borrowing_from == 0) borrowing_from = depth;
    tied = sharing.what == WeightSharing::What::first;
  }
  constexpr void leave(std::span<const std::size_t> /*outputs*/, std::span<const Index> /*shape*/) {
    if (depth-- == borrowing_from) borrowing_from = 0;
    tied = false;
  }
};

template <concepts::Layer Net, class Start>
constexpr ParameterCounter count_parameters() {
  ParameterCounter counter;
  lower_network<Net, Start>(counter);
  return counter;
}

// The Values or the Unmet that comes out of a network.
template <concepts::Layer Net, class Start>
using Outcome = decltype(lower_network<Net, Start>(std::declval<ParameterCounter&>()));

}  // namespace lamina::inline LAMINA_ISA::detail
