// GraphAccess reads the template arguments of Node, Outputs, Shared and Transposed. nvcc cannot
// deduce a string template argument from a type, so those types repeat their arguments as private
// members, and name GraphAccess as a friend.
//
// `sources`, `layer`, `sharing` and `options` exist only if the member that they read does, so a
// `requires` expression on them tells which kind of type it has been given.
#pragma once

#include <string_view>
#include <type_traits>

#include "lamina/network/lowering/lowering.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct GraphAccess {
  // These read a Node or an Outputs. Only a Node has a layer.
  template <class N>
  static constexpr std::string_view label() {
    return N::label;
  }
  template <class N>
  static constexpr auto sources() -> std::remove_const_t<decltype(N::sources)> {
    return N::sources;
  }
  template <class N>
  static auto layer() -> std::type_identity<typename N::Layer>;

  // These read a Shared or a Transposed. Only a Transposed has options.
  template <class L>
  static constexpr auto sharing() -> decltype(WeightSharing{L::shared_part, L::owner}) {
    return WeightSharing{L::shared_part, L::owner};
  }
  template <class L>
  static auto options() -> typename L::Given;
};

template <class N>
using LayerOfNode = typename decltype(GraphAccess::layer<N>())::type;

}  // namespace lamina::inline LAMINA_ISA::detail
