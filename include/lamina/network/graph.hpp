// A Graph is a composition whose layers have names, and may read the outputs of any earlier layers.
//
// The public types are only declarations. `Lowering<Graph>` at the end of the file walks the nodes
// in order, at compile time, and keeps a growing list of "values": the graph's inputs, and then the
// output of each node. lowering/lowering.hpp explains walks, builders and flows. The branches for
// lengths and masks ("padding") use lowering/graph_padding.hpp, and can be skipped on a first
// reading.
//
// A "flow" is what passes between layers in that walk: `Values`, which lists the types of some
// tensors, or `Unmet`, a failed check that Model later reports as a compile error.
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

/// A `Node` is one layer of a `Graph`, and that layer's parameters are named after its `Label`. The
/// node reads the earlier nodes or inputs that `Sources` names. With no sources it reads the node
/// before it, or all of the graph's inputs if it is the first node, and it also gets the lengths
/// and masks that go with what it reads.
///
/// The graph's inputs are named "input0", "input1" and so on, and the first is also "input". A
/// model's inputs also have the names that `Named` gave them.
template <detail::Name Label, class L, detail::Name... Sources>
class Node {
  friend detail::GraphAccess;
  static constexpr std::string_view label = Label.letters;
  static constexpr std::array<std::string_view, sizeof...(Sources)> sources{Sources.letters...};
  using Layer = L;
};

/// `Outputs` may end a `Graph`. It makes the named nodes the graph's outputs, in this order.
template <detail::Name... Sources>
class Outputs {
  friend detail::GraphAccess;
  static constexpr std::string_view label{};
  static constexpr std::array<std::string_view, sizeof...(Sources)> sources{Sources.letters...};
};

/// A `Graph` runs its nodes in the order that they are listed. Its output is that of the last node,
/// unless `Outputs` follows that node.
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

// NodeNames resolves the names in a Graph whose inputs are `Start`, and lowers its nodes one by
// one. `Position` is always a node's index in the graph, and `values` is the list of values before
// it.
template <class Start, class... Nodes>
struct NodeNames {
  static constexpr std::size_t inputs = std::tuple_size_v<decltype(Start::ids)>;
  static constexpr std::array<std::string_view, sizeof...(Nodes)> labels{
      GraphAccess::label<Nodes>()...};
  // `find` returns this for a name that does not exist.
  static constexpr std::size_t unknown = inputs + labels.size();

  // Returns the index of the value with this name, among those that the node at `position` can
  // read.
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

  // These are the indices of the values that a node reads, whether or not it names them.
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

  // Returns the values that a node reads.
  template <std::size_t Position>
  static constexpr auto read(auto values) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return select<sources<Position>[I]...>(values);
    }(std::make_index_sequence<sources<Position>.size()>{});
  }

  // Checks a node's own name and the names of its sources.
  template <std::size_t Position>
  static constexpr auto check_node() {
    using This = Nth<Position, Nodes...>;
    constexpr auto& reads = sources<Position>;
    constexpr std::string_view label = labels[Position];
    constexpr bool known = std::find(reads.begin(), reads.end(), unknown) == reads.end();
    constexpr bool valid_name =
        !label.empty() && label.find_first_of(".*") == std::string_view::npos;
    constexpr bool unique = find(label, Position) == unknown;
    return with_error_types<This>(
        LAMINA_NEEDS(known, "Graph needs each source to be an input or an earlier node") &&
        LAMINA_NEEDS(valid_name || is_outputs<This>,
                     "Graph needs a node to have a name, with no . or *") &&
        LAMINA_NEEDS(unique, "Graph needs a name for each node that no input or other node has"));
  }

  template <std::size_t Position>
  static constexpr bool names_sources = !GraphAccess::sources<Nth<Position, Nodes...>>().empty();

  // Returns a bit for each of the graph's inputs that some node names as a source.
  static constexpr std::uint64_t named_inputs() {
    std::uint64_t bits = 0;
    const auto note = [&](const auto& names) {
      for (const std::string_view name : names) {
        if (find(name, 0) < inputs) bits |= std::uint64_t{1} << find(name, 0);
      }
    };
    (note(GraphAccess::sources<Nodes>()), ...);
    return bits;
  }

  // Returns the earlier flow whose padding goes with a node's output.
  template <std::size_t Position, TracksPadding All>
  static constexpr auto padding_source(All values) {
    return std::get<All::padding_source_of(sources<Position>)>(values.flows);
  }

  // Returns the flow that goes into a node: the values that it reads, with any padding.
  template <std::size_t Position, class All>
  static constexpr auto input_of(All values) {
    if constexpr (!TracksPadding<All>) {
      return read<Position>(values);
    } else if constexpr (names_sources<Position> && is_node<Nth<Position, Nodes...>>) {
      return named_input<decltype(padding_source<Position>(values))>(values,
                                                                     read<Position>(values));
    } else {
      return with_values(padding_source<Position>(values), read<Position>(values));
    }
  }

  // Lowers a node's layer, and returns its output with any padding.
  template <std::size_t Position, class All>
  static constexpr auto output_of(auto& builder, All values) {
    if constexpr (TracksPadding<All> && names_sources<Position>) {
      return named_output<decltype(read<Position>(values))>(padding_source<Position>(values),
                                                            lower_layer<Position>(builder, values));
    } else {
      return lower_layer<Position>(builder, values);
    }
  }

  // Lowers a node's layer. For `Shared` or `Transposed`, this first finds the node that owns the
  // weights.
  template <std::size_t Position>
  static constexpr auto lower_layer(auto& builder, auto values) {
    using This = Nth<Position, Nodes...>;
    using L = LayerOfNode<This>;
    if constexpr (!SharesWeights<L>) {
      return lower<L>(builder, labels[Position], input_of<Position>(values));
    } else if constexpr (constexpr std::size_t owner =
                             find(GraphAccess::sharing<L>().from, Position);
                         owner == unknown || owner < inputs) {
      return with_error_types<This>(
          LAMINA_NEEDS(false, "Shared and Transposed need the name of an earlier node"));
    } else {
      using OwnerLayer = LayerOfNode<Nth<owner - inputs, Nodes...>>;
      using OwnerInput = decltype(input_of<owner - inputs>(values));
      return lower_with_shared_weights<L, OwnerLayer, OwnerInput>(builder, labels[Position],
                                                                  input_of<Position>(values));
    }
  }

  // Lowers one node, and returns `values` with its output appended. For the last node it returns
  // the graph's outputs, and after any mistake it returns an Unmet.
  template <std::size_t Position, class All>
  static constexpr auto lower_node(auto& builder, All values) {
    using This = Nth<Position, Nodes...>;
    if constexpr (is_unmet<All>) {
      return values;
    } else if constexpr (is_unmet<decltype(check_node<Position>())>) {
      return check_node<Position>();
    } else if constexpr (is_outputs<This>) {
      return graph_output<All>(input_of<Position>(values));
    } else if constexpr (!TracksPadding<All> && HasPadding<decltype(read<Position>(values))>) {
      // This is the first node to read padding, which an earlier node computed. Tracking starts
      // here.
      const auto none = with_padding<any_axis, 0>(select<0>(values), Values<>{});
      return lower_node<Position>(builder, track_padding(own_values(values), none));
    } else if constexpr (is_unmet<decltype(output_of<Position>(builder, values))> ||
                         Position + 1 == sizeof...(Nodes)) {
      return graph_output<All>(output_of<Position>(builder, values));
    } else if constexpr (decltype(output_of<Position>(builder, values)){}.ids.size() == 1) {
      return values + output_of<Position>(builder, values);
    } else {
      return with_error_types<This>(
          LAMINA_NEEDS(false, "Graph needs one output from each node but the last"));
    }
  }
};

// A GraphFold is the state between two nodes of a Graph, and `>>` lowers the next node. A fold
// expression over that operator needs no recursion, however long the Graph is.
template <class Names, class Builder, class Flow>
struct GraphFold {
  Builder* builder;
  Flow flow;

  template <std::size_t Position>
  constexpr auto operator>>(std::integral_constant<std::size_t, Position> /*node*/) const {
    auto next = Names::template lower_node<Position>(*builder, flow);
    return GraphFold<Names, Builder, decltype(next)>{builder, next};
  }
};

template <class... Nodes>
struct Lowering<Graph<Nodes...>> {
  static constexpr bool forwards_padding = true;

  // Returns whether the graph consists of Nodes, with at most one `Outputs`, which is at the end.
  static constexpr bool well_formed() {
    if constexpr (sizeof...(Nodes) == 0) {
      return false;
    } else {
      const auto nodes = (std::size_t{is_node<Nodes>} + ...);
      return nodes + std::size_t{is_outputs<Nth<sizeof...(Nodes) - 1, Nodes...>>} ==
             sizeof...(Nodes);
    }
  }

  // Returns the number of outputs that the graph declares.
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
      return with_error_types<Graph<Nodes...>>(LAMINA_NEEDS(
          false, "Graph needs one or more of Node<\"name\", Layer>, and then any Outputs"));
    } else if constexpr (CarriesPadding<Start>) {
      return walk_padded(builder, input);
    } else {
      return without_padding(lower_nodes<NodeNames<Start, Nodes...>>(builder, input));
    }
  }

  // Lowers a graph that was given padding. The padding that no node names goes with all the inputs.
  template <class Own, class Carried, unsigned TimeAxes, unsigned Taken>
  static constexpr auto walk_padded(auto& builder,
                                    WithPadding<Own, Carried, TimeAxes, Taken> input) {
    using All = decltype(input + input.carried);
    using Names = NodeNames<std::conditional_t<HasPadding<Own>, Own, All>, Nodes...>;
    // If the padding is among the graph's own inputs and the first node names its sources, the
    // graph is choosing what to read. It is then no error to leave some padding unused.
    constexpr unsigned optional_roles =
        HasPadding<Own> && Names::template names_sources<0> ? Roles::padding : 0;
    const All all = input + input.carried;
    const auto unnamed =
        select_by_bits < positions_of(Roles::padding, All{}) & ~Names::named_inputs() > (all);
    return lower_nodes<Names>(builder,
                              track_padding(all, with_padding < TimeAxes,
                                            Taken | optional_roles > (select<0>(all), unnamed)));
  }

  template <class Names, class Builder, class Start>
  static constexpr auto lower_nodes(Builder& builder, Start values) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return (GraphFold<Names, Builder, Start>{&builder, values} >> ... >>
              std::integral_constant<std::size_t, I>{})
          .flow;
    }(std::index_sequence_for<Nodes...>{});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
