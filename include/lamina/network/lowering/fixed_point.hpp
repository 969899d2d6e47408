// This file checks at compile time that a model whose scalar type is a `Fixed` can run. Such a
// model must be on the CPU, may only predict, and may use only the layers that have an InFixedPoint
// version in layers/fixed_point.hpp.
//
// It uses `lower_network` (lowering.hpp), which walks the network and calls `add` on a "builder"
// for each layer. `Start` is the types of the network's inputs. An `Unmet` is a failed compile-time
// check, which is passed along and reported later.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

#include "lamina/layers/fixed_point.hpp"
#include "lamina/network/lowering/lowering.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// FixedPointChecker is a builder that records the name of the first layer with
// no fixed-point version. The name stays empty if there is no such layer.
struct FixedPointChecker {
  char layer[32]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    constexpr bool runs = requires { InFixedPoint<BoundLayer<L, In...>>::traits; };
    if (!runs) add_traced(L::name);
    return 0;
  }
  constexpr void add_traced(std::string_view name) {
    if (layer[0] == 0) name.copy(layer, sizeof(layer) - 1);
  }
  static constexpr void enter(Printable auto /*name*/, const WeightSharing& /*sharing*/) {}
  static constexpr void leave(std::span<const std::size_t> /*outputs*/, const ValueType& /*type*/) {
  }
};

// This type only shows the layer's name in the compile error.
template <FixedPointChecker>
struct UnsupportedLayer {};

template <concepts::Layer Net, class Start>
constexpr FixedPointChecker check_fixed_point() {
  FixedPointChecker found;
  lower_network<Net, Start>(found);
  return found;
}

template <concepts::Layer Net, class Start, concepts::Device D, ModelScalar T>
constexpr auto check_network() {
  if constexpr (!FixedPoint<T> || is_unmet<NetworkResult<Net, Start>>) {
    return NetworkResult<Net, Start>{};
  } else if constexpr (!std::same_as<D, Cpu>) {
    return with_error_types<T, D>(LAMINA_NEEDS(false, "a model of Fixed needs the Cpu"));
  } else if constexpr (check_fixed_point<Net, Start>().layer[0] != 0) {
    return UnmetNeed<fixed_point_needs_other_layers,
                     UnsupportedLayer<check_fixed_point<Net, Start>()>>{};
  } else {
    return NetworkResult<Net, Start>{};
  }
}

// This is the Values that come out of a network on this device and with this scalar type. It is an
// Unmet if the network has a mistake, or if T is a `Fixed` that the network or the device cannot
// use.
template <concepts::Layer Net, class Start, concepts::Device D, ModelScalar T>
using CheckedNetworkResult = decltype(check_network<Net, Start, D, T>());

// Returns whether a model with the scalar type T can be trained, and raises a compile error if not.
template <ModelScalar T>
constexpr bool check_trainable() {
  constexpr bool trainable = !FixedPoint<T>;
  static_assert(trainable,
                "a model of Fixed only predicts; train one of float and load its weights, and in "
                "place of evaluate compare argmax<1>(model.predict(x)) with the labels");
  return trainable;
}

}  // namespace lamina::inline LAMINA_ISA::detail
