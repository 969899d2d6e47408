// The library's way into the parts of a Graph. nvcc cannot deduce a name from a type, so they have
// private members. As in PartAccess, a function exists only if its member does.
#pragma once

#include <string_view>
#include <type_traits>

#include "lamina/network/lowering/lowering.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct GraphAccess {
  // Of a Node or an Outputs.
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

  // Of a Shared or a Transposed.
  template <class L>
  static constexpr auto sharing() -> decltype(WeightSharing{L::borrows, L::owner}) {
    return WeightSharing{L::borrows, L::owner};
  }
  template <class L>
  static auto options() -> typename L::Given;
};

template <class N>
using LayerOfNode = typename decltype(GraphAccess::layer<N>())::type;

}  // namespace lamina::inline LAMINA_ISA::detail
