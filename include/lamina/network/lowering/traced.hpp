// Lowers a traced layer, which is a struct with a `forward` function. At compile time only the
// return type of `forward` is needed, which gives the layer's output shapes. When the model is
// constructed, `forward` is called with handles of the layer's inputs, and whatever it calls is
// added to the graph. trace/value.hpp explains why those are two instantiations.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/core/platform/type_name.hpp"
#include "lamina/network/lowering/lowering.hpp"
#include "lamina/trace/value.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class L>
constexpr std::string_view traced_name() {
  if constexpr (HasLayerName<L>) {
    return L::name;
  } else {
    return short_type_name<L>();
  }
}

// This describes the identity nodes that mark the outputs of the traced layer L.
template <class L>
inline constexpr LayerInfo traced_info{.name = traced_name<L>(),
                                       .output = {},
                                       .parameters = {},
                                       .traits = {.kind = Kind::identity},
                                       .built_in = true,
                                       .origin = NodeOrigin::traced_layer};

// This is the traced value of a batch of the field F, with `Rows` as its leading extent.
template <Field F, class Target, Index Rows = dynamic>
using TracedField = Traced<decltype(prepend<Rows>(ShapeOf<F>{})),
                           trace::element_type_for<typename Typed<F>::Element>, Target>;

// This is the field that describes one row of a traced value.
template <trace::Value X, ElementType Type = trace::signature_of<X>.type>
using FieldOfRows =
    std::conditional_t<Type == ElementType::real, RowOf<typename X::Shape>,
                       Of<trace::ElementFor<Type, float>, RowOf<typename X::Shape>>>;

// Calls a layer's `forward`, which may take its arguments by value or by any reference.
template <class L, class... X>
auto call_forward(X... x) -> decltype(L{}.forward(x...)) {
  return L{}.forward(x...);
}

// `ResultsIn<R>` is the List of the values that a `forward` returns as the type R.
template <class R>
struct ResultList : std::type_identity<List<R>> {};
template <class... R>
struct ResultList<std::tuple<R...>> : std::type_identity<List<std::remove_cvref_t<R>...>> {};
template <class R>
using ResultsIn = typename ResultList<std::remove_cvref_t<R>>::type;

// Returns the graph's values that a `forward` returned.
template <class R>
auto returned_values(const R& result) {
  const trace::Tracer& tracer = trace::Tracer::current("return");
  if constexpr (trace::Value<R>) {
    return std::array{tracer.term_of(trace::Handles::of(result)).id};
  } else {
    const auto ids = [&](const auto&... each) {
      return std::array{tracer.term_of(trace::Handles::of(each)).id...};
    };
    return std::apply(ids, result);
  }
}

// This function is never defined. See MistakeInForward.
void forward_needs_to_return_a_traced_value();

// This takes the place of the lambda that LAMINA_NEEDS makes, for a `forward` whose mistake has
// been reported already. A `forward` that returns a number is taken to be one, since `std::sin(x)`
// gives a number. If it has no other mistake, the program fails to link.
template <std::size_t Outputs>
struct MistakeInForward {
  static constexpr std::size_t outputs = Outputs;
  static constexpr auto report_at_link_time = forward_needs_to_return_a_traced_value;

  template <class... Got>
  void operator()() const {}
};

// Calling this raises the compiler's own error for a `forward` that does not take its inputs. That
// error is also all that is left to say about one whose body does not compile.
struct CallForward {
  template <class L, class... X>
  auto operator()() const {
    L{}.forward(X{}...);
  }
};

template <class X>
concept ComesFromMistake = trace::is_invalid<X> || std::same_as<X, double>;

constexpr auto returns_no_values() {
  return LAMINA_NEEDS(false, "forward needs to return a traced value, or a std::tuple of them");
}

// Without a dynamic extent among the inputs, a later one can only be the batch size.
template <class X, bool HasLengths>
concept HasBatchFirst = X::Shape::rank > 0 && X::shape[0] == dynamic &&
                        (HasLengths || !RowOf<typename X::Shape>::is_dynamic);

// Returns the Values that come out of the traced layer L, given the types R that its `forward`
// returns, or else an Unmet.
template <class L, bool HasLengths, class... R>
constexpr auto traced_outputs(List<R...> /*results*/) {
  if constexpr ((ComesFromMistake<R> || ...)) {
    return Unmet<MistakeInForward<sizeof...(R)>>{};
  } else if constexpr (sizeof...(R) == 0 || !(trace::Value<R> && ...)) {
    return with_error_types<L, R...>(returns_no_values());
  } else if constexpr (!(HasBatchFirst<R, HasLengths> && ...)) {
    return with_error_types<L, typename R::Shape...>(LAMINA_NEEDS(
        false, "forward needs to return values with the batch on axis 0, and on no other axis"));
  } else {
    return Values<FieldOfRows<R>...>{};
  }
}

template <class L, Field... In>
constexpr auto traced_flow() {
  if constexpr (requires(TracedField<In, ShapesOnly>&... x) { L{}.forward(x...); }) {
    using Returned = decltype(L{}.forward(std::declval<TracedField<In, ShapesOnly>&>()...));
    return traced_outputs<L, has_dynamic_field<List<In...>>>(ResultsIn<Returned>{});
  } else {
    return Unmet<CallForward, L, TracedField<In, ShapesOnly>...>{};
  }
}

// Adds the traced layer L to a graph, and returns its output values.
template <class L, concepts::Device D, concepts::Scalar T, Field... In>
auto trace_layer(OpGraphWriter& writer, Values<In...> input) {
  const trace::Tracer::Scope scope{writer, trace::TraceKernels<D, T>::backend};
  trace::Tracer& tracer = trace::Tracer::current("forward");
  std::array<trace::Handle, sizeof...(In)> handles;
  for (std::size_t i = 0; i < handles.size(); ++i) {
    handles[i] = tracer.handle_of(tracer.term_at(input.ids[i]));
  }
  auto outputs = [&]<std::size_t... I>(std::index_sequence<I...>) {
    return returned_values(
        call_forward<L>(trace::Handles::make<TracedField<In, On<D, T>>>(handles[I])...));
  }(std::index_sequence_for<In...>{});
  scope.finish(traced_info<L>, input.ids, outputs);
  return outputs;
}

template <concepts::Layer L>
  requires TracedLayer<L>
struct Lowering<L> {
  // Returns whether `forward` can be called with these inputs.
  template <Field... In>
  static constexpr bool takes(Values<In...> /*input*/) {
    return requires(TracedField<In, ShapesOnly>&... x) { L{}.forward(x...); };
  }

  template <class Builder, Field... In>
  static constexpr auto walk([[maybe_unused]] Builder& builder,
                             [[maybe_unused]] Values<In...> input) {
    decltype(traced_flow<L, In...>()) output;
    if constexpr (is_unmet<decltype(output)>) {
      return output;
    } else if constexpr (requires { builder.writer; }) {
      builder.allow_branches();
      output.ids =
          trace_layer<L, typename Builder::Device, typename Builder::Scalar>(builder.writer, input);
      return output;
    } else {
      builder.add_traced(traced_name<L>());
      return output;
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
