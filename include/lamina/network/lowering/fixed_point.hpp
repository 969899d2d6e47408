// Whether a network can run in fixed point.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

#include "lamina/layers/fixed_point.hpp"
#include "lamina/network/lowering/lowering.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A builder that keeps the name of the first layer that cannot.
struct NotFixed {
  char layer[32]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    constexpr bool runs = requires { InFixedPoint<BoundLayer<L, In...>>::traits; };
    if (!runs && layer[0] == 0) std::string_view{L::name}.copy(layer, sizeof(layer) - 1);
    return 0;
  }
  static constexpr void enter(Printable auto /*name*/, const WeightSharing& /*sharing*/) {}
  static constexpr void leave(std::span<const std::size_t> /*outputs*/,
                              std::span<const Index> /*shape*/) {}
};

template <NotFixed>
struct Unsupported {};

template <concepts::Layer Net, class Start>
constexpr NotFixed first_not_fixed() {
  NotFixed found;
  lower_network<Net, Start>(found);
  return found;
}

template <concepts::Layer Net, class Start, concepts::Device D, ModelScalar T>
constexpr auto outcome_in() {
  if constexpr (!FixedPoint<T> || is_unmet<Outcome<Net, Start>>) {
    return Outcome<Net, Start>{};
  } else if constexpr (!std::same_as<D, Cpu>) {
    return about<T, D>(LAMINA_NEEDS(false, "a model of Fixed needs the Cpu"));
  } else if constexpr (first_not_fixed<Net, Start>().layer[0] != 0) {
    return Blamed<fixed_point_needs_other_layers, Unsupported<first_not_fixed<Net, Start>()>>{};
  } else {
    return Outcome<Net, Start>{};
  }
}

// A network's Outcome on this device and with this scalar.
template <concepts::Layer Net, class Start, concepts::Device D, ModelScalar T>
using OutcomeIn = decltype(outcome_in<Net, Start, D, T>());

// Holds the compile error of an attempt to train a model of T.
template <ModelScalar T>
constexpr bool check_trainable() {
  constexpr bool trainable = !FixedPoint<T>;
  static_assert(trainable,
                "a model of Fixed only predicts; train one of float and load its weights, and in "
                "place of evaluate compare argmax<1>(model.predict(x)) with the labels");
  return trainable;
}

}  // namespace lamina::inline LAMINA_ISA::detail
