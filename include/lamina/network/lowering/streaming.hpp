// Whether a network can take a sequence one step at a time, and its input if so.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "lamina/network/lowering/op_graph_builder.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Whether a bound layer's result for a step, along the first axis, needs no other step but through
// the state that it carries.
template <class Bound>
constexpr bool streams() {
  if constexpr (requires { Bound::streams; }) {
    return Bound::streams;
  } else {
    constexpr Traits traits = traits_of<Bound>();
    return traits.carried_scalars > 0 || traits.layout == Layout::any ||
           traits.kind == Kind::identity || traits.kind == Kind::training_only;
  }
}

// A builder. It numbers a value 0 if that has steps, and 1 if it sums them up.
struct StreamChecker {
  char obstacle[32]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> sources) {
    using Bound = BoundLayer<L, In...>;
    const bool timed = std::find(sources.begin(), sources.end(), 0) != sources.end();
    const bool carries = traits_of<Bound>().carried_scalars > 0;
    if ((timed ? !streams<Bound>() : carries) && obstacle[0] == 0) {
      std::string_view{L::name}.copy(obstacle, sizeof(obstacle) - 1);
    }
    return !timed || (carries && ShapeOf<typename Bound::Output>::rank == 1) ? 1 : 0;
  }
  static constexpr void enter(Printable auto /*name*/, const WeightSharing& /*sharing*/) {}
  static constexpr void leave(std::span<const std::size_t> /*outputs*/,
                              std::span<const Index> /*shape*/) {}
};

template <StreamChecker>
struct Obstacle {};

template <Index Steps, Index... Rest>
Values<Shape<1, Rest...>> one_step_of(Values<Shape<Steps, Rest...>>);
template <concepts::Element E, Index Steps, Index... Rest>
Values<Of<E, Shape<1, Rest...>>> one_step_of(Values<Of<E, Shape<Steps, Rest...>>>);

template <concepts::Layer Net, class Start>
constexpr StreamChecker check_streaming() {
  StreamChecker checker;
  lower_network<Net, Start>(checker);
  return checker;
}

// What flows into a network that is streamed, or an Unmet.
template <concepts::Layer Net, class Start>
constexpr auto streamed_start() {
  if constexpr (!requires { one_step_of(Start{}); }) {
    return about<Net>(
        LAMINA_NEEDS(false, "Streaming needs a model with one input, whose first axis is time"));
  } else if constexpr (check_streaming<Net, Start>().obstacle[0] != 0) {
    return Blamed<streaming_needs_layers_that_take_one_step,
                  Obstacle<check_streaming<Net, Start>()>>{};
  } else if constexpr (is_unmet<Outcome<Net, decltype(one_step_of(Start{}))>>) {
    return about<Start>(
        LAMINA_NEEDS(false, "Streaming needs a network whose shapes fit one step too"));
  } else {
    return decltype(one_step_of(Start{})){};
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
