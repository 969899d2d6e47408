// Shared and Transposed are layers of a Graph that use the parameters of an earlier node, which is
// called their owner. While a Graph is lowered (lowering/lowering.hpp), it finds the owner by name
// and calls `lower_with_shared_weights`. That takes a "flow", the types of a layer's inputs, and
// returns the types of its outputs or a failed check, which Model later reports as a compile error.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/layers/options.hpp"
#include "lamina/network/lowering/graph_access.hpp"
#include "lamina/network/lowering/padding.hpp"

namespace lamina {

/// As the layer of a `Node`, this applies the layer of the earlier node `Owner` again, with the
/// very same parameters and buffers. They are stored once, under that node's name, and their
/// gradients are the sum over both uses.
template <detail::Name Owner>
struct Shared {
  static constexpr std::string_view name = "Shared";

 private:
  friend detail::GraphAccess;
  static constexpr std::string_view owner = Owner.letters;
  static constexpr auto shared_part = detail::WeightSharing::What::all;
};

/// As the layer of a `Node`, this maps the output shape of the earlier node `Owner` back to that
/// node's input shape. The owner must be a `Linear`, a `Conv1d` or a `Conv2d`. This layer uses the
/// transpose of the owner's weight, and a bias of its own. Its only option is `NoBias`.
template <detail::Name Owner, class... Options>
struct Transposed {
  static constexpr std::string_view name = "Transposed";

 private:
  friend detail::GraphAccess;
  static constexpr std::string_view owner = Owner.letters;
  static constexpr auto shared_part = detail::WeightSharing::What::first;
  using Given = detail::OptionList<Options...>;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class L>
concept SharesWeights = requires { GraphAccess::sharing<L>(); };

// A Graph never lowers Shared or Transposed directly, so reaching this means that one was
// misplaced.
template <concepts::Layer L>
  requires SharesWeights<L>
struct Lowering<L> {
  static constexpr auto walk(auto& /*builder*/, auto /*input*/) {
    return with_error_types<L>(LAMINA_NEEDS(
        false, "Shared and Transposed need to be a Node's layer, and to name an ordinary node"));
  }
};

// Lowers a Shared node as its owner's layer, `OwnerLayer`, which was given the flow `OwnerInput`.
// The two inputs may differ, as long as the parameters come out with the same shapes.
template <SharesWeights Self, concepts::Layer OwnerLayer, class OwnerInput, class Flow>
  requires(GraphAccess::sharing<Self>().what == WeightSharing::What::all)
constexpr auto lower_with_shared_weights(auto& builder, std::string_view name, Flow input) {
  if constexpr (is_unmet<NetworkResult<OwnerLayer, Flow>>) {
    return NetworkResult<OwnerLayer, Flow>{};
  } else if constexpr (parameters_in<OwnerLayer, OwnerInput>().shape_hash !=
                       parameters_in<OwnerLayer, Flow>().shape_hash) {
    return with_error_types<Self, OwnerInput, Flow>(
        LAMINA_NEEDS(false, "Shared needs an input for which the parameters have the same shapes"));
  } else {
    return lower<OwnerLayer>(builder, name, input, GraphAccess::sharing<Self>());
  }
}

// TiedLayer makes a layer out of `Tied`, which is a transposed layer that is already bound to its
// input.
template <class Tied>
struct TiedLayer {
  static constexpr std::string_view name = "Transposed";

  template <concepts::Shape>
  using Bound = Tied;
};

// `BoundTo<L, Flow>::Type` is the layer L bound to the single value in Flow. It does not exist if L
// cannot be bound so, as when L is a composition.
template <class L, class Flow>
struct BoundTo {};
template <class L, Field In>
  requires Binds<L, In>
struct BoundTo<L, Values<In>> {
  using Type = BoundLayer<L, In>;
};
template <class L, CarriesPadding Flow>
struct BoundTo<L, Flow> : BoundTo<L, decltype(with_roles<Roles::data>(Flow{}))> {};

// Lowers a Transposed node as the `Transpose` that its owner's bound layer provides.
template <SharesWeights Self, concepts::Layer OwnerLayer, class OwnerInput, class Flow>
  requires(GraphAccess::sharing<Self>().what == WeightSharing::What::first)
constexpr auto lower_with_shared_weights(auto& builder, std::string_view name, Flow input) {
  using Given = decltype(GraphAccess::options<Self>());
  if constexpr (!Given::only({OptionKind::no_bias})) {
    return with_error_types<Self>(
        LAMINA_NEEDS(false, "Transposed takes no option but NoBias, once"));
  } else if constexpr (!requires {
                         typename BoundTo<OwnerLayer, OwnerInput>::Type::template Transpose<true>;
                       }) {
    return with_error_types<Self, OwnerLayer>(
        LAMINA_NEEDS(false, "Transposed needs a node that is a Linear, a Conv1d or a Conv2d"));
  } else if constexpr (requires { requires BoundTo<OwnerLayer, OwnerInput>::Type::loses_size; }) {
    return with_error_types<Self, OwnerLayer>(LAMINA_NEEDS(
        false, "Transposed needs a stride of 1 along a dynamic axis, or its size is ambiguous"));
  } else if constexpr (!std::same_as<decltype(own_values(input)),
                                     NetworkResult<OwnerLayer, OwnerInput>>) {
    return with_error_types<Self, NetworkResult<OwnerLayer, OwnerInput>,
                            decltype(own_values(input))>(
        LAMINA_NEEDS(false, "Transposed needs an input of the shape of that node's output"));
  } else {
    using Tied =
        typename BoundTo<OwnerLayer,
                         OwnerInput>::Type::template Transpose<!Given::has(OptionKind::no_bias)>;
    return lower<TiedLayer<Tied>>(builder, name, input, GraphAccess::sharing<Self>());
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
