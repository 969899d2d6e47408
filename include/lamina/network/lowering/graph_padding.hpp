// Which lengths and masks go with each value of a Graph.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <tuple>

#include "lamina/network/lowering/padding.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A graph's values, once it has met padding. The first of the flows has the padding of all the
// values until then, and each of the others is the output of one node.
template <class All, CarriesPadding... Flows>
struct PaddedValues : All {
  static constexpr unsigned taken = (Flows::taken | ...);

  std::tuple<Flows...> flows{};

  // The place of the flow whose padding goes with the output of a node that reads these values.
  // It is the first that still has the steps, or else the first that has any padding.
  static constexpr std::size_t leader_of(std::span<const std::size_t> sources) {
    constexpr std::size_t earlier = All{}.numbers.size() - (sizeof...(Flows) - 1);
    constexpr std::array<int, sizeof...(Flows)> ranks{
        (Flows{}.carried.numbers.empty() ? 0 : 1 + int{Flows::time_axes != 0})...};
    const auto place_of = [](std::size_t value) {
      return value < earlier ? 0 : value - earlier + 1;
    };
    std::size_t best = place_of(sources[0]);
    for (const std::size_t source : sources) {
      if (ranks[place_of(source)] > ranks[best]) best = place_of(source);
    }
    return best;
  }
};

template <class T>
concept TracksPadding = requires(T values) { values.flows; };

template <class All, CarriesPadding Flow>
constexpr auto track_padding(All values, Flow flow) {
  return PaddedValues<All, Flow>{values, std::tuple<Flow>{flow}};
}

template <class All, class... Flows, CarriesPadding Output>
constexpr auto operator+(PaddedValues<All, Flows...> values, Output output) {
  using Longer = decltype(own_values(values) + output);
  return PaddedValues<Longer, Flows..., Output>{
      own_values(values) + output, std::tuple_cat(values.flows, std::tuple<Output>{output})};
}

// What flows into a node that names its sources: those alone. Padding that it names is trusted to
// describe them, unless its steps were lost before the graph.
template <class Leader, class... Flows, class All, class Sources>
constexpr auto named_input(PaddedValues<All, Flows...> /*values*/, Sources sources) {
  if constexpr (HasPadding<Sources>) {
    constexpr unsigned axes = Nth<0, Flows...>::time_axes == 0 ? 0 : any_axis;
    return with_padding<axes, 0>(sources, Values<>{});
  } else {
    return with_padding<Leader::time_axes, Leader::taken>(sources, Values<>{});
  }
}

// What comes out of such a node. If it named no padding, that of its sources goes round it.
template <class Sources, class Flow>
constexpr auto named_output([[maybe_unused]] CarriesPadding auto leader, Flow output) {
  if constexpr (is_unmet<Flow> || HasPadding<Sources>) {
    return require_taken(output);
  } else {
    return with_padding<Flow::time_axes, Flow::taken>(own_values(output), leader.carried);
  }
}

// What comes out of a graph with these values. Padding among its outputs is a new start.
template <class All, class Flow>
constexpr auto graph_output(Flow output) {
  if constexpr (!CarriesPadding<Flow>) {
    return output;
  } else if constexpr (HasPadding<Flow>) {
    return with_padding<any_axis, 0>(own_values(output), Values<>{});
  } else {
    return also_taken<All::taken>(output);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
