// This file checks at compile time that a network with static shapes can be streamed, which means
// that a Predictor can feed it a sequence one time step in each call. Time is the first axis of the
// model's only input. A streaming Predictor lowers the same network again, for a sequence of length
// 1. A dynamic time axis is streamed by generate/incremental/ instead.
//
// It uses `lower_network` (lowering.hpp), which walks the network and calls `add` on a "builder"
// for each layer. `Values` lists the types of some tensors, and `Start` is the Values of the
// network's inputs. An `Unmet` is a failed compile-time check, which is passed along and reported
// later.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

#include "lamina/network/lowering/lowering.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// StreamChecker is a builder that records the name of the first layer that
// cannot be streamed. It uses the ids of values as flags: a value is 0 if it has a time axis, and 1
// if it summarises the sequence so far, as an LSTM's last step does. Any layer may follow a
// summary, except a recurrent one.
struct StreamChecker {
  char layer[32]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> sources) {
    using Bound = BoundLayer<L, In...>;
    const bool has_time_axis = std::find(sources.begin(), sources.end(), 0) != sources.end();
    const bool recurrent = traits_of<Bound>().carried_scalars > 0;
    if ((has_time_axis ? !streams<Bound>() : recurrent) && layer[0] == 0) {
      std::string_view{L::name}.copy(layer, sizeof(layer) - 1);
    }
    return !has_time_axis || (recurrent && ShapeOf<typename Bound::Output>::rank == 1) ? 1 : 0;
  }
  constexpr void add_traced(std::string_view name) {
    if (layer[0] == 0) name.copy(layer, sizeof(layer) - 1);
  }
  static constexpr void enter(Printable auto /*name*/, const WeightSharing& /*sharing*/) {}
  static constexpr void leave(std::span<const std::size_t> /*outputs*/, const ValueType& /*type*/) {
  }
};

// This type only shows the layer's name in the compile error.
template <StreamChecker>
struct UnstreamableLayer {};

// These give the type of an input whose time axis has been cut down to one step.
template <Index Steps, Index... Rest>
  requires(!Shape<Steps, Rest...>::is_dynamic)
Values<Shape<1, Rest...>> one_step_of(Values<Shape<Steps, Rest...>>);
template <concepts::Element E, Index Steps, Index... Rest>
  requires(!Shape<Steps, Rest...>::is_dynamic)
Values<Of<E, Shape<1, Rest...>>> one_step_of(Values<Of<E, Shape<Steps, Rest...>>>);

template <concepts::Layer Net, class Start>
constexpr StreamChecker check_streaming() {
  StreamChecker checker;
  lower_network<Net, Start>(checker);
  return checker;
}

// Returns whether there is a single input, with a single dynamic axis.
template <Field... F>
constexpr bool has_one_dynamic_axis(Values<F...> /*inputs*/) {
  return sizeof...(F) == 1 && (0 + ... + dynamic_axes<ShapeOf<F>>) == 1;
}

// Returns the Values of one time step of the input `Start`, or an Unmet if Net cannot be streamed.
template <concepts::Layer Net, class Start>
constexpr auto streaming_input() {
  if constexpr (!requires { one_step_of(Start{}); }) {
    return with_error_types<Net>(LAMINA_NEEDS(
        false,
        "Streaming needs a model with one input, whose first axis or only dynamic axis is time"));
  } else if constexpr (check_streaming<Net, Start>().layer[0] != 0) {
    return UnmetNeed<streaming_needs_layers_that_take_one_step,
                     UnstreamableLayer<check_streaming<Net, Start>()>>{};
  } else if constexpr (is_unmet<NetworkResult<Net, decltype(one_step_of(Start{}))>>) {
    return with_error_types<Start>(
        LAMINA_NEEDS(false, "Streaming needs a network whose shapes fit one step too"));
  } else {
    return decltype(one_step_of(Start{})){};
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
