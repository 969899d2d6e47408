// This file tracks which lengths and masks ("padding") go with each value of a Graph. A Sequential
// has one flow that carries its padding along, as padding.hpp explains. A Graph's node can read any
// earlier value, so the graph keeps a separate `WithPadding` flow for the output of each node.
//
// `Values` lists the types of some tensors, and a "flow" is what passes from one layer to the next:
// Values, with or without padding beside them. An `Unmet` is a failed compile-time check, which is
// passed along and reported later.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <tuple>

#include "lamina/network/lowering/padding.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// PaddedValues holds `All` the values of a graph so far, once the graph has met padding. The first
// flow has the padding of all the values up to that point. Each later flow is the output of one
// node.
template <class All, CarriesPadding... Flows>
struct PaddedValues : All {
  static constexpr unsigned taken = (Flows::taken | ...);

  std::tuple<Flows...> flows{};

  // Returns the index of the flow whose padding goes with the output of a node that reads
  // `sources`. That is the flow of the first source that has padding and still has its time axis,
  // or else of the first source that has any padding.
  static constexpr std::size_t padding_source_of(std::span<const std::size_t> sources) {
    constexpr std::size_t earlier = All{}.ids.size() - (sizeof...(Flows) - 1);
    constexpr std::array<int, sizeof...(Flows)> priorities{
        (Flows{}.carried.ids.empty() ? 0 : 1 + int{Flows::time_axes != 0})...};
    const auto flow_of = [](std::size_t value) {
      return value < earlier ? 0 : value - earlier + 1;
    };
    std::size_t best = flow_of(sources[0]);
    for (const std::size_t source : sources) {
      if (priorities[flow_of(source)] > priorities[best]) best = flow_of(source);
    }
    return best;
  }
};

// A graph's values track padding if they are a PaddedValues.
template <class T>
concept TracksPadding = requires(T values) { values.flows; };

// Starts tracking padding, with `flow` standing for all the values so far.
template <class All, CarriesPadding Flow>
constexpr auto track_padding(All values, Flow flow) {
  return PaddedValues<All, Flow>{values, std::tuple<Flow>{flow}};
}

// Appends the output of one node.
template <class All, class... Flows, CarriesPadding Output>
constexpr auto operator+(PaddedValues<All, Flows...> values, Output output) {
  using Longer = decltype(own_values(values) + output);
  return PaddedValues<Longer, Flows..., Output>{
      own_values(values) + output, std::tuple_cat(values.flows, std::tuple<Output>{output})};
}

// Returns the input of a node that names its sources. Such a node gets those sources and nothing
// else. Padding that it names is trusted to describe them, unless the time axis was lost before the
// graph.
template <class PaddingSource, class... Flows, class All, class Sources>
constexpr auto named_input(PaddedValues<All, Flows...> /*values*/, Sources sources) {
  if constexpr (HasPadding<Sources>) {
    constexpr unsigned axes = Nth<0, Flows...>::time_axes == 0 ? 0 : any_axis;
    return with_padding<axes, 0>(sources, Values<>{});
  } else {
    return with_padding<PaddingSource::time_axes, PaddingSource::taken>(sources, Values<>{});
  }
}

// Returns the output of a node that names its sources. If it named padding, it must have used that.
// If it named none, the padding of its sources bypasses it.
template <class Sources, class Flow>
constexpr auto named_output([[maybe_unused]] CarriesPadding auto padding_source, Flow output) {
  if constexpr (is_unmet<Flow> || HasPadding<Sources>) {
    return require_taken(output);
  } else {
    return with_padding<Flow::time_axes, Flow::taken>(own_values(output), padding_source.carried);
  }
}

// Returns the output of a graph whose values are `All`. If the outputs include lengths or a mask,
// those are treated as new padding that no layer has taken yet.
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
