// Nodes of a Graph that use another node's parameters.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/layers/options.hpp"
#include "lamina/network/lowering/graph_access.hpp"
#include "lamina/network/lowering/padding.hpp"

namespace lamina {

/// In a `Node`: an earlier node's layer again, with the very same parameters and buffers. They are
/// stored once, under that node's name, and get the sum of both gradients.
template <detail::Name Owner>
struct Shared {
  static constexpr std::string_view name = "Shared";

 private:
  friend detail::GraphAccess;
  static constexpr std::string_view owner = Owner.letters;
  static constexpr auto borrows = detail::WeightSharing::What::all;
};

/// In a `Node`: maps the output shape of an earlier `Linear`, `Conv1d` or `Conv2d` back to its
/// input shape, with the transpose of its weight and a bias of its own. Option: `NoBias`.
template <detail::Name Owner, class... Options>
struct Transposed {
  static constexpr std::string_view name = "Transposed";

 private:
  friend detail::GraphAccess;
  static constexpr std::string_view owner = Owner.letters;
  static constexpr auto borrows = detail::WeightSharing::What::first;
  using Given = detail::OptionList<Options...>;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class L>
concept SharesWeights = requires { GraphAccess::sharing<L>(); };

template <concepts::Layer L>
  requires SharesWeights<L>
struct Lowering<L> {
  static constexpr auto walk(auto& /*builder*/, auto /*input*/) {
    return about<L>(LAMINA_NEEDS(
        false, "Shared and Transposed need to be a Node's layer, and to name an ordinary node"));
  }
};

// `Lent` is what flowed into the lender.
template <SharesWeights Self, concepts::Layer Lender, class Lent, class Flow>
  requires(GraphAccess::sharing<Self>().what == WeightSharing::What::all)
constexpr auto borrow(auto& builder, std::string_view name, Flow input) {
  if constexpr (is_unmet<Outcome<Lender, Flow>>) {
    return Outcome<Lender, Flow>{};
  } else if constexpr (count_parameters<Lender, Lent>().fingerprint !=
                       count_parameters<Lender, Flow>().fingerprint) {
    return about<Self, Lent, Flow>(
        LAMINA_NEEDS(false, "Shared needs an input for which the parameters have the same shapes"));
  } else {
    return lower<Lender>(builder, name, input, GraphAccess::sharing<Self>());
  }
}

template <class Tied>
struct TiedLayer {
  static constexpr std::string_view name = "Transposed";

  template <concepts::StaticShape>
  using Bound = Tied;
};

template <class L, class Flow>
struct BoundTo {};
template <class L, Field In>
  requires Binds<L, In>
struct BoundTo<L, Values<In>> {
  using Type = BoundLayer<L, In>;
};
template <class L, CarriesPadding Flow>
struct BoundTo<L, Flow> : BoundTo<L, decltype(with_roles<Roles::data>(Flow{}))> {};

template <SharesWeights Self, concepts::Layer Lender, class Lent, class Flow>
  requires(GraphAccess::sharing<Self>().what == WeightSharing::What::first)
constexpr auto borrow(auto& builder, std::string_view name, Flow input) {
  using Given = decltype(GraphAccess::options<Self>());
  if constexpr (!Given::only({OptionKind::no_bias})) {
    return about<Self>(LAMINA_NEEDS(false, "Transposed takes no option but NoBias, once"));
  } else if constexpr (!requires {
                         typename BoundTo<Lender, Lent>::Type::template Transpose<true>;
                       }) {
    return about<Self, Lender>(
        LAMINA_NEEDS(false, "Transposed needs a node that is a Linear, a Conv1d or a Conv2d"));
  } else if constexpr (!std::same_as<decltype(own_values(input)), Outcome<Lender, Lent>>) {
    return about<Self, Outcome<Lender, Lent>, decltype(own_values(input))>(
        LAMINA_NEEDS(false, "Transposed needs an input of the shape of that node's output"));
  } else {
    using Tied =
        typename BoundTo<Lender, Lent>::Type::template Transpose<!Given::has(OptionKind::no_bias)>;
    return lower<TiedLayer<Tied>>(builder, name, input, GraphAccess::sharing<Self>());
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
