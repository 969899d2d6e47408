// A network whose layers have names, and read whichever earlier ones they like.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>

#include "lamina/network/lowering/graph_access.hpp"
#include "lamina/network/lowering/graph_padding.hpp"
#include "lamina/network/sharing.hpp"

namespace lamina {

/// A layer of a `Graph`, whose parameters are named after it. It reads the earlier nodes that it
/// names, or else the node before it, or if it is the first, all the graph's inputs. Those are
/// "input0", "input1" and so on; the first is also "input", and a model's have their own names too.
/// A node that names no sources also gets the lengths and masks that go with what it reads.
template <detail::Name Label, class L, detail::Name... Sources>
class Node {
  friend detail::GraphAccess;
  static constexpr std::string_view label = Label.letters;
  static constexpr std::array<std::string_view, sizeof...(Sources)> sources{Sources.letters...};
  using Layer = L;
};

/// Ends a `Graph` whose outputs are these nodes, in this order.
template <detail::Name... Sources>
class Outputs {
  friend detail::GraphAccess;
  static constexpr std::string_view label{};
  static constexpr std::array<std::string_view, sizeof...(Sources)> sources{Sources.letters...};
};

/// Nodes in the order that they run. The output is the last one's, unless `Outputs` follows it.
template <class... Nodes>
struct Graph : detail::Composed<Graph<Nodes...>> {
  static constexpr std::string_view name = "Graph";
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class T>
inline constexpr bool is_node = requires {
  GraphAccess::sources<T>();
  GraphAccess::layer<T>();
};
template <class T>
inline constexpr bool is_outputs =
    !is_node<T> && requires { requires !GraphAccess::sources<T>().empty(); };

// A graph's values are its inputs, and then its nodes' outputs.
template <class Start, class... Nodes>
struct NodeNames {
  static constexpr std::size_t inputs = std::tuple_size_v<decltype(Start::numbers)>;
  static constexpr std::array<std::string_view, sizeof...(Nodes)> labels{
      GraphAccess::label<Nodes>()...};
  static constexpr std::size_t unknown = inputs + labels.size();

  // The value of this name, as the node at `position` sees it.
  static constexpr std::size_t find(std::string_view name, std::size_t position) {
    for (std::size_t i = 0; i < position; ++i) {
      if (labels[i] == name) return inputs + i;
    }
    if constexpr (requires { Start::names; }) {
      for (std::size_t i = 0; i < inputs; ++i) {
        if (Start::names[i] == name) return i;
      }
    }
    if (!name.starts_with("input")) return unknown;
    std::size_t number = 0;
    for (const char digit : name.substr(std::string_view{"input"}.size())) {
      if (digit < '0' || digit > '9' || number >= inputs) return unknown;
      number = 10 * number + static_cast<std::size_t>(digit - '0');
    }
    return number < inputs ? number : unknown;
  }

  // The values that a node reads.
  template <std::size_t Position>
  static constexpr auto sources = [] {
    constexpr auto names = GraphAccess::sources<Nth<Position, Nodes...>>();
    constexpr std::size_t implied = Position == 0 ? inputs : 1;
    std::array<std::size_t, names.empty() ? implied : names.size()> found{};
    for (std::size_t i = 0; i < found.size(); ++i) {
      const std::size_t previous = Position == 0 ? i : inputs + Position - 1;
      found[i] = names.empty() ? previous : find(names[i], Position);
    }
    return found;
  }();

  template <std::size_t Position>
  static constexpr auto read(auto values) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return select<sources<Position>[I]...>(values);
    }(std::make_index_sequence<sources<Position>.size()>{});
  }

  template <std::size_t Position>
  static constexpr auto verdict() {
    using This = Nth<Position, Nodes...>;
    constexpr auto& reads = sources<Position>;
    constexpr std::string_view label = labels[Position];
    constexpr bool known = std::find(reads.begin(), reads.end(), unknown) == reads.end();
    constexpr bool plain = !label.empty() && label.find_first_of(".*") == std::string_view::npos;
    constexpr bool fresh = find(label, Position) == unknown;
    return about<This>(
        LAMINA_NEEDS(known, "Graph needs each source to be an input or an earlier node") &&
        LAMINA_NEEDS(plain || is_outputs<This>,
                     "Graph needs a node to have a name, with no . or *") &&
        LAMINA_NEEDS(fresh, "Graph needs a name for each node that no input or other node has"));
  }

  template <std::size_t Position>
  static constexpr bool names_sources = !GraphAccess::sources<Nth<Position, Nodes...>>().empty();

  // A bit for each input that a node names.
  static constexpr std::uint64_t named_inputs() {
    std::uint64_t places = 0;
    const auto note = [&](const auto& names) {
      for (const std::string_view name : names) {
        if (find(name, 0) < inputs) places |= std::uint64_t{1} << find(name, 0);
      }
    };
    (note(GraphAccess::sources<Nodes>()), ...);
    return places;
  }

  // The flow whose padding goes with a node's output.
  template <std::size_t Position, TracksPadding All>
  static constexpr auto leader(All values) {
    return std::get<All::leader_of(sources<Position>)>(values.flows);
  }

  // What flows into a node.
  template <std::size_t Position, class All>
  static constexpr auto input_of(All values) {
    if constexpr (!TracksPadding<All>) {
      return read<Position>(values);
    } else if constexpr (names_sources<Position> && is_node<Nth<Position, Nodes...>>) {
      return named_input<decltype(leader<Position>(values))>(values, read<Position>(values));
    } else {
      return with_values(leader<Position>(values), read<Position>(values));
    }
  }

  // What comes out of a node.
  template <std::size_t Position, class All>
  static constexpr auto run(auto& builder, All values) {
    if constexpr (TracksPadding<All> && names_sources<Position>) {
      return named_output<decltype(read<Position>(values))>(leader<Position>(values),
                                                            run_layer<Position>(builder, values));
    } else {
      return run_layer<Position>(builder, values);
    }
  }

  template <std::size_t Position>
  static constexpr auto run_layer(auto& builder, auto values) {
    using This = Nth<Position, Nodes...>;
    using L = LayerOfNode<This>;
    if constexpr (!SharesWeights<L>) {
      return lower<L>(builder, labels[Position], input_of<Position>(values));
    } else if constexpr (constexpr std::size_t owner =
                             find(GraphAccess::sharing<L>().from, Position);
                         owner == unknown || owner < inputs) {
      return about<This>(
          LAMINA_NEEDS(false, "Shared and Transposed need the name of an earlier node"));
    } else {
      using Lender = LayerOfNode<Nth<owner - inputs, Nodes...>>;
      using Lent = decltype(input_of<owner - inputs>(values));
      return borrow<L, Lender, Lent>(builder, labels[Position], input_of<Position>(values));
    }
  }

  // The values with a node's output added, or the graph's outputs if it is the last.
  template <std::size_t Position, class All>
  static constexpr auto extend(auto& builder, All values) {
    using This = Nth<Position, Nodes...>;
    if constexpr (is_unmet<All>) {
      return values;
    } else if constexpr (is_unmet<decltype(verdict<Position>())>) {
      return verdict<Position>();
    } else if constexpr (is_outputs<This>) {
      return graph_output<All>(input_of<Position>(values));
    } else if constexpr (!TracksPadding<All> && HasPadding<decltype(read<Position>(values))>) {
      // An earlier node has computed this padding.
      const auto none = with_padding<any_axis, 0>(select<0>(values), Values<>{});
      return extend<Position>(builder, track_padding(own_values(values), none));
    } else if constexpr (is_unmet<decltype(run<Position>(builder, values))> ||
                         Position + 1 == sizeof...(Nodes)) {
      return graph_output<All>(run<Position>(builder, values));
    } else if constexpr (decltype(run<Position>(builder, values)){}.numbers.size() == 1) {
      return values + run<Position>(builder, values);
    } else {
      return about<This>(LAMINA_NEEDS(false, "Graph needs one output from each node but the last"));
    }
  }
};

// A Graph part of the way through. It is folded, so a long one needs no deep recursion.
template <class Names, class Builder, class Flow>
struct GraphFold {
  Builder* builder;
  Flow flow;

  template <std::size_t Position>
  constexpr auto operator>>(std::integral_constant<std::size_t, Position> /*node*/) const {
    auto next = Names::template extend<Position>(*builder, flow);
    return GraphFold<Names, Builder, decltype(next)>{builder, next};
  }
};

template <class... Nodes>
struct Lowering<Graph<Nodes...>> {
  static constexpr bool hands_padding_on = true;

  static constexpr bool well_formed() {
    if constexpr (sizeof...(Nodes) == 0) {
      return false;
    } else {
      const auto nodes = (std::size_t{is_node<Nodes>} + ...);
      return nodes + std::size_t{is_outputs<Nth<sizeof...(Nodes) - 1, Nodes...>>} ==
             sizeof...(Nodes);
    }
  }

  static constexpr std::size_t outputs() {
    if constexpr (well_formed()) {
      using Last = Nth<sizeof...(Nodes) - 1, Nodes...>;
      if constexpr (is_outputs<Last>) return GraphAccess::sources<Last>().size();
    }
    return 1;
  }

  template <class Builder, class Start>
  static constexpr auto walk(Builder& builder, Start input) {
    if constexpr (!well_formed()) {
      return about<Graph<Nodes...>>(LAMINA_NEEDS(
          false, "Graph needs one or more of Node<\"name\", Layer>, and then any Outputs"));
    } else if constexpr (CarriesPadding<Start>) {
      return walk_padded(builder, input);
    } else {
      return without_padding(weave<NodeNames<Start, Nodes...>>(builder, input));
    }
  }

  // The padding that no node names goes with all the inputs.
  template <class Own, class Carried, unsigned TimeAxes, unsigned Taken>
  static constexpr auto walk_padded(auto& builder,
                                    WithPadding<Own, Carried, TimeAxes, Taken> input) {
    using All = decltype(input + input.carried);
    using Names = NodeNames<std::conditional_t<HasPadding<Own>, Own, All>, Nodes...>;
    // A graph that chooses among the inputs that it was given may leave some unread.
    constexpr unsigned spare =
        HasPadding<Own> && Names::template names_sources<0> ? Roles::padding : 0;
    const All all = input + input.carried;
    const auto unnamed = pick < places_of(Roles::padding, All{}) & ~Names::named_inputs() > (all);
    return weave<Names>(builder, track_padding(all, with_padding < TimeAxes,
                                               Taken | spare > (select<0>(all), unnamed)));
  }

  template <class Names, class Builder, class Start>
  static constexpr auto weave(Builder& builder, Start values) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return (GraphFold<Names, Builder, Start>{&builder, values} >> ... >>
              std::integral_constant<std::size_t, I>{})
          .flow;
    }(std::index_sequence_for<Nodes...>{});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
