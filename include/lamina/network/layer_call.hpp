// Defines `layer<"name", L>(x, ...)`, with which a `forward` applies any other layer. A traced
// layer is called with the values as they are. Any other layer is lowered as it is in a
// composition, with axis 0 of the values as its batch.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/network/lowering/op_graph_builder.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/network/lowering/traced.hpp"
#include "lamina/trace/parameter.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// This is the traced value X with another target.
template <trace::Value X, class Target>
using Retargeted = Traced<typename X::Shape, trace::signature_of<X>.type, Target>;

template <class X>
concept HasRows = X::Shape::rank > 0;

template <class... R>
constexpr bool are_values(List<R...> /*results*/) {
  return sizeof...(R) > 0 && (trace::Value<R> && ...);
}

template <class Target, Index Rows, Field First, Field... Rest>
Packed<TracedField<First, Target, Rows>, TracedField<Rest, Target, Rows>...> traced_fields(
    Values<First, Rest...>);

// Returns the type of the call's result in a `std::type_identity`, or an Unmet.
template <class L, class... X>
constexpr auto layer_outcome() {
  using Target = trace::TargetOf<X...>;
  if constexpr ((std::same_as<X, double> || ...)) {
    return std::type_identity<trace::Invalid<Target>>{};
  } else if constexpr (sizeof...(X) == 0 || !(trace::Value<X> && ...)) {
    return with_error_types<X...>(
        LAMINA_NEEDS(false, "layer needs one or more traced values; a tensor goes to a Model"));
  } else if constexpr (concepts::Layer<L> && TracedLayer<L>) {
    if constexpr (!requires(Retargeted<X, Target>&... x) { L{}.forward(x...); }) {
      return Unmet<CallForward, L, Retargeted<X, Target>...>{};
    } else {
      using Returned = decltype(L{}.forward(std::declval<Retargeted<X, Target>&>()...));
      if constexpr (are_values(ResultsIn<Returned>{})) {
        return std::type_identity<std::remove_cvref_t<Returned>>{};
      } else if constexpr (std::same_as<Returned, double>) {
        return std::type_identity<trace::Invalid<Target>>{};
      } else {
        return with_error_types<L, Returned>(returns_no_values());
      }
    }
  } else if constexpr ((trace::is_invalid<X> || ...)) {
    return std::type_identity<trace::Invalid<Target>>{};
  } else if constexpr (!(HasRows<X> && ...) ||
                       ((X::Shape::rank > 0 && trace::signature_of<X>.extent(0) !=
                                                   trace::signature_of<Nth<0, X...>>.extent(0)) ||
                        ...)) {
    return with_error_types<L, typename X::Shape...>(LAMINA_NEEDS(
        false, "this layer takes axis 0 of all its inputs as the batch; use expand_as"));
  } else if constexpr (std::same_as<Target, AnyTarget>) {
    return with_error_types<L>(LAMINA_NEEDS(
        false, "this layer needs a value that comes from an input of forward; use expand_as"));
  } else {
    using Flow =
        decltype(lower<L>(std::declval<ParameterCounter&>(), 0, Values<FieldOfRows<X>...>{}));
    if constexpr (is_unmet<Flow>) {
      return Flow{};
    } else {
      return std::type_identity<decltype(traced_fields<Target, Nth<0, X...>::shape[0]>(Flow{}))>{};
    }
  }
}

template <class L, class... X>
using LayerResult =
    typename std::conditional_t<is_unmet<decltype(layer_outcome<L, X...>())>,
                                std::type_identity<trace::Invalid<trace::TargetOf<X...>>>,
                                decltype(layer_outcome<L, X...>())>::type;

// Returns a traced value, or a tuple of them, for these values of the graph.
template <class Y>
Y values_at(trace::Tracer& tracer, const std::size_t* ids) {
  if constexpr (trace::Value<Y>) {
    return trace::Handles::make<Y>(tracer.handle_of(tracer.term_at(*ids)));
  } else {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Y{values_at<std::tuple_element_t<I, Y>>(tracer, ids + I)...};
    }(std::make_index_sequence<std::tuple_size_v<Y>>{});
  }
}

// Adds the layer L to the graph under this name. The name is not a template argument, so that all
// the uses of a layer with one shape share this function.
template <class L, trace::Value... X>
LayerResult<L, X...> add_layer(std::string_view name, const X&... x) {
  using Target = trace::TargetOf<X...>;
  trace::Tracer& tracer = trace::Tracer::current("layer");
  OpGraphWriter& writer = tracer.writer;
  const std::array inputs{tracer.term_of(trace::Handles::of(x)).id...};
  tracer.declare(name, type_name<L>());
  if constexpr (TracedLayer<L>) {
    writer.enter(name, WeightSharing{});
    const trace::Tracer::Scope scope{writer, tracer.backend()};
    auto outputs = returned_values(call_forward<L>(Retargeted<X, Target>{x}...));
    scope.finish(traced_info<L>, inputs, outputs);
    writer.leave(outputs);
    return values_at<LayerResult<L, X...>>(tracer, outputs.data());
  } else {
    OpGraphBuilder<typename Target::Device, typename Target::Scalar> builder{writer};
    const auto outputs = lower<L>(builder, name, Values<FieldOfRows<X>...>{inputs}).ids;
    return values_at<LayerResult<L, X...>>(tracer, outputs.data());
  }
}

}  // namespace detail

/// Inside a `forward`, applies the layer `L` to one or more values, and returns its output or a
/// tuple of its outputs. The names of the layer's parameters start with the present layer's path
/// and then `Path`. A name that is used twice shares those parameters, and the model's constructor
/// throws if the layer's type or a parameter's shape differs.
template <detail::Name Path, class L, class... X>
detail::LayerResult<L, X...> layer([[maybe_unused]] const X&... x) {
  using Outcome = decltype(detail::layer_outcome<L, X...>());
  using Target = detail::trace::TargetOf<X...>;
  constexpr bool valid_name = detail::trace::is_valid_path(Path.letters);
  static_assert(valid_name || !detail::reports_mistakes<Target>,
                "layer needs a name such as \"encoder.fc\", with no *");
  if constexpr (detail::is_unmet<Outcome> && detail::reports_mistakes<Target>) {
    detail::require_met(Outcome{});
    return {};
  } else if constexpr (std::same_as<Target, detail::ShapesOnly> ||
                       detail::trace::is_invalid<detail::LayerResult<L, X...>>) {
    return {};
  } else {
    return detail::add_layer<L>(Path.letters, x...);
  }
}

}  // namespace lamina::inline LAMINA_ISA
