// Lowering turns a network's type into a flat sequence of layers. `lower_network` walks the type in
// the order in which its layers run, binds each layer to the shapes of its inputs, and reports it
// to a builder.
//
// Each composition (Sequential, Graph and so on) is written once, as a `Lowering` with a `walk`
// function, and the builder decides what a walk is for. ParameterCounter below counts parameters at
// compile time, PathFinder (lookup.hpp) finds the layer for `predict<"name">`, and OpGraphBuilder
// (op_graph_builder.hpp) makes the OpGraph that is planned and run. A builder has these functions:
//
// - `add<Layer, Inputs...>(sources)` is given a layer and the ids of the values that it reads, and
//   returns an id for its output. A "value" is a tensor that passes between layers.
// - `add_traced(name)` stands for a traced layer, whose insides are unknown at compile time.
//   OpGraphBuilder has none, since it has the layer's `forward` called (traced.hpp).
// - `enter(name, sharing)` is called before each child of a composition.
// - `leave(outputs, type)` is called after that child, with the type of its first output.
//
// A "flow" is what a walk takes and returns. It is normally `Values`, whose type holds the shapes.
// After a mistake in the network it is an `Unmet` (core/requirement.hpp), which later layers pass
// along untouched until Model reports it. That keeps the compile error short at any depth.
//
// A bound layer's type mentions neither its neighbours nor its name, so compile time grows with the
// number of distinct pairs of layer and shape, and not with the depth of the network.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/network/lowering/contract.hpp"
#include "lamina/plan/op_graph_writer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Values lists the tensors that go into a layer or come out of one. Each field F is the shape and
// element type of one of them, and `ids` holds the numbers that the builder gave them.
template <Field... F>
struct Values {
  std::array<std::size_t, sizeof...(F)> ids{};
};

// NamedValues lists the inputs of a model that has several, with the names that a Graph may use.
template <class Labels, Field... F>
struct NamedValues : Values<F...> {
  static constexpr auto names = Labels::names;
};

// `Nth<I, T...>` is type number I of a pack. It is found by overload resolution among base classes,
// which needs no recursion and so stays cheap for a long pack.
template <std::size_t I, class T>
struct Indexed {
  using Type = T;
};
template <class Indices, class... T>
struct IndexedPack;
template <std::size_t... I, class... T>
struct IndexedPack<std::index_sequence<I...>, T...> : Indexed<I, T>... {};
template <std::size_t I, class T>
Indexed<I, T> find_indexed(const Indexed<I, T>&);
template <std::size_t I, class... T>
using Nth =
    typename decltype(find_indexed<I>(IndexedPack<std::index_sequence_for<T...>, T...>{}))::Type;

// Returns the values at the positions I.
template <std::size_t... I, Field... F>
constexpr Values<Nth<I, F...>...> select([[maybe_unused]] Values<F...> values) {
  return {{values.ids[I]...}};
}

// Concatenates two lists of values.
template <Field... A, Field... B>
constexpr Values<A..., B...> operator+(Values<A...> first, Values<B...> second) {
  Values<A..., B...> both;
  for (std::size_t i = 0; i < both.ids.size(); ++i) {
    both.ids[i] = i < sizeof...(A) ? first.ids[i] : second.ids[i - sizeof...(A)];
  }
  return both;
}

// `Lowering<L>::walk` reports the layer L to the builder, and returns the flow that comes out of
// it. This primary template is for a single layer. Each composition specialises it to walk its
// children.
template <concepts::Layer L>
struct Lowering {
  template <Field... In>
  static constexpr auto walk(auto& builder, Values<In...> input) {
    if constexpr (is_unmet<decltype(check_layer<L, In...>())>) {
      return check_layer<L, In...>();
    } else {
      using Output = typename BoundLayer<L, In...>::Output;
      return Values<Output>{builder.template add<L, In...>(input.ids)};
    }
  }
};

// Each composition derives from `Composed<itself>`. That lets `CompositionOf` recover the
// composition from a user's type that derives from it, as in `struct Block : Sequential<...> {}`.
template <class Self>
struct Composed {};  // NOLINT(bugprone-crtp-constructor-accessibility): they are aggregates
template <class Self>
Self composition_of(const Composed<Self>*);
template <class L>
using CompositionOf = decltype(composition_of(static_cast<const L*>(nullptr)));

// A type that derives from a composition, to give it a short name, is lowered as that composition.
template <concepts::Layer L>
  requires(!std::same_as<L, CompositionOf<L>> && !TracedLayer<L>)
struct Lowering<L> : Lowering<CompositionOf<L>> {};

// padding.hpp specialises this template for a flow that has lengths or a padding mask. With any
// other flow, a layer is lowered as it is.
template <concepts::Layer L, class Flow>
struct LoweringWithPadding : Lowering<L> {};

// A model can return values of its scalar type, integers and booleans.
template <class F>
concept Returnable = concepts::Shape<F> || std::integral<typename F::Element>;

// Calls the builder's `leave`. The list of outputs is empty unless `predict<"name">` could return
// the first of them. The model's scalar type is given as `float`, whatever it is.
template <Field First, Field... Rest>
constexpr void leave(auto& builder, Values<First, Rest...> output) {
  builder.leave({output.ids.data(), Returnable<First> ? output.ids.size() : 0},
                ValueType{.shape = ShapeOf<First>::extents,
                          .type = dtype_of<typename Typed<First>::Element>,
                          .is_boolean = std::same_as<typename Typed<First>::Element, bool>});
}

// Lowers L as a child with this name, and returns its output values or an Unmet.
//
// This is where a child is checked to be a layer. Compositions do not constrain their template
// arguments, because a compiler would report a failed constraint again at each use of the type.
template <class L, class Flow>
constexpr auto lower(auto& builder, Printable auto name, Flow input,
                     const WeightSharing& sharing = {}) {
  if constexpr (is_unmet<Flow>) {
    return input;
  } else if constexpr (!concepts::Layer<L>) {
    return NotALayer<layer_needs_a_name_and_no_data_members, L>{};
  } else {
    builder.enter(name, sharing);
    auto output = LoweringWithPadding<L, Flow>::walk(builder, input);
    if constexpr (!is_unmet<decltype(output)>) leave(builder, output);
    return output;
  }
}

// Returns the values if a model can return them, and otherwise an Unmet.
template <Field... F>
constexpr auto as_outputs(Values<F...> outputs) {
  if constexpr ((Returnable<F> && ...)) {
    for (std::size_t& id : outputs.ids) id &= ~bypassed_bit;
    return outputs;
  } else {
    return with_error_types<F...>(
        LAMINA_NEEDS(false, "Model needs outputs of the model's scalar or of integers"));
  }
}

// Lowers a whole network, and returns its output values or an Unmet. `Start` is the Values of its
// inputs, which get the ids 0, 1 and so on.
template <concepts::Layer Net, class Start>
constexpr auto lower_network(auto& builder) {
  Start input;
  for (std::size_t i = 0; i < input.ids.size(); ++i) input.ids[i] = i;
  auto output = LoweringWithPadding<Net, Start>::walk(builder, input);
  if constexpr (is_unmet<decltype(output)>) {
    return output;
  } else {
    return as_outputs(output);
  }
}

// ParameterCounter is a builder that runs at compile time and counts the trained elements. A shared
// parameter counts only once.
struct ParameterCounter {
  Index total = 0;
  // This is a hash of the shapes of all parameters and buffers. `Shared` compares two of them.
  std::uint64_t shape_hash = 0;
  int depth = 0;
  // Inside a `Shared` node this is the depth of that node, and elsewhere it is 0.
  int shared_from_depth = 0;
  // This is true inside a `Transposed` node, whose first parameter belongs to another node.
  bool shares_first = false;
  // This says whether the network may have a Standardize layer.
  bool standardizes = false;
  // If the network has a traced layer, the total and the hash leave out that layer's parameters.
  bool has_traced_layer = false;

  constexpr void add_traced(std::string_view /*name*/) { standardizes = has_traced_layer = true; }

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    const auto parameters = parameters_of<BoundLayer<L, In...>>();
    if (shared_from_depth == 0) total += count_trained(parameters.subspan(shares_first ? 1 : 0));
    const Computes computes = traits_of<BoundLayer<L, In...>>().definition.computes;
    if (computes == Computes::standardize) standardizes = true;
    for (const Parameter& parameter : parameters) {
      for (const Index extent : parameter.shape.values()) {
        shape_hash = (shape_hash + static_cast<std::uint64_t>(extent)) * 0x9E3779B97F4A7C15U;
      }
    }
    return 0;
  }
  constexpr void enter(Printable auto /*name*/, const WeightSharing& sharing) {
    ++depth;
    if (sharing.what == WeightSharing::What::all && shared_from_depth == 0)
      shared_from_depth = depth;
    shares_first = sharing.what == WeightSharing::What::first;
  }
  constexpr void leave(std::span<const std::size_t> /*outputs*/, const ValueType& /*type*/) {
    if (depth-- == shared_from_depth) shared_from_depth = 0;
    shares_first = false;
  }
};

template <concepts::Layer Net, class Start>
constexpr ParameterCounter parameters_in() {
  ParameterCounter counter;
  lower_network<Net, Start>(counter);
  return counter;
}

template <concepts::Layer Net, class Start>
constexpr Index static_parameter_count() {
  constexpr ParameterCounter counter = parameters_in<Net, Start>();
  static_assert(
      !counter.has_traced_layer,
      "a traced layer's parameters are counted at run time; call count_parameters(model)");
  return counter.total;
}

// NetworkResult is the type that comes out of a network: the Values of its outputs, or an Unmet.
template <concepts::Layer Net, class Start>
using NetworkResult = decltype(lower_network<Net, Start>(std::declval<ParameterCounter&>()));

}  // namespace lamina::inline LAMINA_ISA::detail
