// This file routes the lengths and padding masks of sequences, together called "padding", through a
// composition. In PyTorch a user passes them to each LSTM or attention layer by hand. Here they are
// given to the composition once, and reach every layer inside it that takes them.
//
// It all happens during lowering (lowering.hpp), the compile-time walk over a network's layers.
// What passes from one layer to the next in that walk is a "flow": normally `Values`, which lists
// the types of some tensors, or `Unmet`, a failed check that Model later reports as a compile
// error.
//
// Once a composition is given padding, the flow between its children is a `WithPadding`. Each layer
// is asked whether it accepts the padding, and the padding bypasses a layer that does not. Two
// mistakes are compile errors: padding that no layer takes, and padding that reaches a layer after
// an earlier one has changed the time axis that it describes. If that axis is dynamic, the second
// may show only when the model is constructed.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lamina/network/lowering/lowering.hpp"
#include "lamina/plan/time_axis.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A value's role is what it means to a layer. Each role is a bit, so that a set of roles is a
// number.
struct Roles {
  static constexpr unsigned data = 1;
  static constexpr unsigned lengths = 2;
  static constexpr unsigned mask = 4;
  static constexpr unsigned padding = lengths | mask;
};

using SequenceLength = Of<std::int64_t, Shape<>>;

// Returns the role that a field's type implies. A vector of bytes or booleans is a mask, and a
// single 64-bit integer is a length.
template <Field F>
constexpr unsigned role_of() {
  const bool bytes = FitsElement<typename Typed<F>::Element, std::uint8_t>;
  if (bytes && ShapeOf<F>::rank == 1) return Roles::mask;
  return std::same_as<F, SequenceLength> ? Roles::lengths : Roles::data;
}

// Returns a bit for the position of each value that has one of these roles. The first value always
// counts as data, whatever its type is.
template <Field First, Field... Rest>
constexpr std::uint64_t positions_of(unsigned roles, Values<First, Rest...> /*values*/) {
  std::uint64_t positions = 0;
  std::uint64_t bit = 1;
  for (const unsigned role : {Roles::data, role_of<Rest>()...}) {
    if ((role & roles) != 0) positions |= bit;
    bit <<= 1U;
  }
  return positions;
}

// A flow has padding if one of its own values is lengths or a mask. Compare CarriesPadding below.
template <class Flow>
concept HasPadding = positions_of(Roles::padding, Flow{}) != 0;

// Returns the position of set bit number n, counting from the lowest.
constexpr std::size_t nth_set_bit(std::uint64_t bits, std::size_t n) {
  for (; n > 0; --n) bits &= bits - 1;
  return to_size(std::countr_zero(bits));
}

// Returns the values whose bits are set in `Positions`.
template <std::uint64_t Positions, Field... F>
constexpr auto select_by_bits(Values<F...> values) {
  return [&]<std::size_t... N>(std::index_sequence<N...>) {
    return select<nth_set_bit(Positions, N)...>(values);
  }(std::make_index_sequence<to_size(std::popcount(Positions))>{});
}

// Returns the values that have one of the `Wanted` roles.
template <unsigned Wanted, Field... F>
constexpr auto with_roles(Values<F...> values) {
  return select_by_bits<positions_of(Wanted, Values<F...>{})>(values);
}

// Returns the set of roles in a list of lengths and masks.
template <Field... F>
constexpr unsigned roles_in(Values<F...> /*padding*/) {
  return (0U | ... | role_of<F>());
}

// A WithPadding is the flow inside a composition that was given padding.
//
// - `Own` is the Values that the previous layer produced.
// - `Carried` is the lengths and masks that travel beside them. It is empty if `Own` includes some.
// - `TimeAxes` has a bit for each axis of the first value that may still be the time axis.
// - `Taken` is the set of roles that some layer has taken so far, plus `taken_by_built_in`.
template <class Own, class Carried, unsigned TimeAxes, unsigned Taken>
struct WithPadding : Own {
  static constexpr unsigned time_axes = TimeAxes;
  static constexpr unsigned taken = Taken;

  Carried carried{};
};

// At first the time axis may be any axis, so all bits are set.
inline constexpr unsigned any_axis = ~0U;
// This bit is set in `Taken` once a built-in layer has taken padding, which proves that it really
// is padding. A user's layer may take an integer for another purpose, such as a class to condition
// on.
inline constexpr unsigned taken_by_built_in = 8;

// A flow carries padding if it is a WithPadding.
template <class Flow>
concept CarriesPadding = requires { Flow::time_axes; };

// Returns a flow's own values, without the padding that it carries.
template <Field... F>
constexpr Values<F...> own_values(Values<F...> flow) {
  return flow;
}

// Returns all the lengths and masks of a flow, whether they are its own or carried.
constexpr auto padding_of(CarriesPadding auto flow) {
  return with_roles<Roles::padding>(flow + flow.carried);
}

// Makes a flow of `values` that carries `padding`. If the values include lengths or a mask, as when
// a layer computes new lengths, those replace the old padding.
template <unsigned TimeAxes, unsigned Taken, class Own, class Carried>
constexpr auto with_padding(Own values, [[maybe_unused]] Carried padding) {
  if constexpr (HasPadding<Own>) {
    return WithPadding<Own, Values<>, TimeAxes, Taken>{values, {}};
  } else {
    for (std::size_t& id : padding.ids) id |= bypassed_bit;
    return WithPadding<Own, Carried, TimeAxes, Taken>{values, padding};
  }
}

// Returns a flow with `values` in place of the flow's own, and with any padding that the flow has.
template <class Flow>
constexpr auto with_values([[maybe_unused]] Flow flow, auto values) {
  if constexpr (CarriesPadding<Flow>) {
    return with_padding<Flow::time_axes, Flow::taken>(values, padding_of(flow));
  } else {
    return values;
  }
}

// Returns the same flow, with the roles `Taken` marked as taken by some layer.
template <unsigned Taken, CarriesPadding Flow>
constexpr auto also_taken(Flow flow) {
  return with_padding < Flow::time_axes, Flow::taken | Taken > (own_values(flow), flow.carried);
}

// These two failed checks are made outside the templates that return them, because the compile
// error would otherwise repeat those templates' long names.
constexpr auto padding_not_taken() {
  return LAMINA_NEEDS(false,
                      "lengths or a mask need a layer that takes them: LSTM and GRU take lengths, "
                      "and attention takes a mask");
}
constexpr auto time_axis_changed() {
  return LAMINA_NEEDS(false,
                      "an earlier layer changed the steps that the lengths or the mask describe; "
                      "use a Graph, and name this layer's inputs");
}

// A flow has unused padding if it carries a role that no layer has taken.
template <class Flow>
concept HasUnusedPadding =
    CarriesPadding<Flow> && ((roles_in(decltype(Flow::carried){}) & ~Flow::taken) != 0);

// Returns the output of a layer or composition that was given padding, or an Unmet if it ignored
// that.
template <class Flow>
constexpr auto require_taken(Flow output) {
  if constexpr (HasUnusedPadding<Flow>) {
    return with_error_types<decltype(output.carried)>(padding_not_taken());
  } else {
    return output;
  }
}

// Returns the output of a composition as the layers outside it see it, with no carried padding.
template <class Flow>
constexpr auto without_padding(Flow output) {
  if constexpr (CarriesPadding<Flow>) {
    return own_values(output);
  } else {
    return output;
  }
}

// Sequential, Repeat, Residual and Graph pass padding on to their children.
template <class L>
concept ForwardsPadding = requires { Lowering<L>::forwards_padding; };

// Returns whether the builder writes a model's graph, and one of the values has a dynamic extent.
template <class Builder, Field... F>
constexpr bool writes_dynamic(Values<F...> /*values*/) {
  return has_dynamic_field<List<F...>> && requires(Builder builder) { builder.writer; };
}

// If the flow's padding has just been given, records which values it came with (time_axis.hpp).
template <class Builder, CarriesPadding Flow>
constexpr void record_origin([[maybe_unused]] Builder& builder, [[maybe_unused]] Flow flow) {
  if constexpr (Flow::time_axes == any_axis && writes_dynamic<Builder>(Flow{})) {
    builder.writer.padding_origins.add(with_roles<Roles::data>(flow).ids,
                                       with_roles<Roles::padding>(flow).ids);
  }
}

// This lowers the outermost composition that is given padding. It starts carrying the padding, and
// at the end it checks that some layer took it.
template <concepts::Layer L, HasPadding Flow>
  requires(ForwardsPadding<L> && !CarriesPadding<Flow>)
struct LoweringWithPadding<L, Flow> {
  static constexpr auto walk(auto& builder, Flow input) {
    const auto flow = with_padding<any_axis, 0>(input, Values<>{});
    record_origin(builder, flow);
    return without_padding(require_taken(Lowering<L>::walk(builder, flow)));
  }
};

// This lowers a composition inside such a composition.
template <concepts::Layer L, CarriesPadding Flow>
  requires ForwardsPadding<L>
struct LoweringWithPadding<L, Flow> {
  static constexpr auto walk(auto& builder, Flow flow) {
    record_origin(builder, flow);
    return Lowering<L>::walk(builder, flow);
  }
};

// This lowers a layer inside such a composition. The layer gets only the padding that it takes, and
// all of the padding is carried on beside its output.
template <concepts::Layer L, CarriesPadding Flow>
  requires(!ForwardsPadding<L>)
struct LoweringWithPadding<L, Flow> {
  template <class Builder>
  static constexpr auto walk(Builder& builder, Flow flow) {
    constexpr unsigned roles = wanted_roles();
    using In = With<roles>;
    const In input = with_roles < Roles::data | roles > (flow + flow.carried);
    constexpr bool built_in = is_built_in(In{});
    // A built-in layer needs time on the first axis, but a user's layer may have it on any axis.
    constexpr unsigned axes = Flow::time_axes & (roles != 0 && built_in ? 1U : any_axis);
    if constexpr (roles != 0 && axes == 0 && (built_in || (Flow::taken & taken_by_built_in) != 0)) {
      return with_error_types<L, Data>(time_axis_changed());
    } else if constexpr (!accepts<In>) {
      // This returns the layer's own Unmet.
      return Lowering<L>::walk(builder, input);
    } else {
      record_origin(builder, flow);
      if constexpr (roles != 0 && built_in && writes_dynamic<Builder>(select<0>(In{}))) {
        const OpGraphWriter& writer = builder.writer;
        writer.padding_origins.check(writer.graph(), input.ids[0],
                                     with_roles<Roles::padding>(input).ids, L::name, writer.path());
      }
      const auto output = Lowering<L>::walk(builder, input);
      constexpr unsigned taken =
          Flow::taken | roles | (roles != 0 && built_in ? taken_by_built_in : 0);
      return with_padding<time_axes_after(axes, In{}, decltype(output){}), taken>(output,
                                                                                  padding_of(flow));
    }
  }

 private:
  using All = decltype(Flow{} + Flow{}.carried);
  // `With<Wanted>` is the data, together with the padding that has the wanted roles.
  template <unsigned Wanted>
  using With = decltype(with_roles<Roles::data | Wanted>(All{}));
  using Data = With<0>;

  // This says whether the layer can be lowered for these inputs without an error.
  template <class In>
  static constexpr bool accepts =
      !is_unmet<decltype(Lowering<L>::walk(std::declval<ParameterCounter&>(), In{}))>;

  // This gives the type of the inputs with a mask added that fits the first axis of the first one.
  template <Field First, Field... Rest>
  static auto with_fitting_mask(Values<First, Rest...>)
      -> Values<First, Rest..., Of<std::uint8_t, Shape<extent_of<ShapeOf<First>>(0)>>>;

  // Returns the roles of the padding that the layer is given. A layer that takes a role gets all
  // the values with that role, so a mask of the wrong size is an error and is never silently left
  // out.
  static constexpr unsigned wanted_roles() {
    constexpr unsigned present = roles_in(decltype(padding_of(Flow{})){});
    if constexpr (TracedLayer<L>) {
      return roles_for_forward<present>();
    } else if constexpr (accepts<All>) {
      return present;
    } else if constexpr (takes<present & Roles::lengths,
                               decltype(Data{} + Values<SequenceLength>{})>()) {
      return Roles::lengths;
    } else if constexpr (takes<present & Roles::mask, decltype(with_fitting_mask(Data{}))>()) {
      return Roles::mask;
    } else {
      // The layer takes no padding, or it rejects its inputs for another reason. If it can be bound
      // only with the padding, it is given that, so that the user sees the layer's own error
      // message.
      return binds(Data{}) || !binds(All{}) ? 0 : present;
    }
  }

  // A traced layer gets the padding that its `forward` has parameters for. If it has one for either
  // the lengths or the mask, it gets the lengths.
  template <unsigned Present>
  static constexpr unsigned roles_for_forward() {
    if constexpr (Lowering<L>::takes(All{})) {
      return Present;
    } else if constexpr (Lowering<L>::takes(With<Roles::lengths>{})) {
      return Present & Roles::lengths;
    } else {
      return Lowering<L>::takes(With<Roles::mask>{}) ? Present & Roles::mask : 0;
    }
  }

  // Returns whether the layer accepts the flow's values of this role, or would accept the inputs
  // `Usual`, which have one well-formed value of that role.
  template <unsigned Role, class Usual>
  static constexpr bool takes() {
    if constexpr (Role == 0) {
      return false;
    } else {
      return accepts<With<Role>> || accepts<Usual>;
    }
  }

  template <Field... In>
  static constexpr bool binds(Values<In...> /*input*/) {
    return Binds<L, In...>;
  }

  // A type that cannot be bound counts as built in, since it may be a composition such as
  // TransformerEncoderLayer.
  template <Field... In>
  static constexpr bool is_built_in(Values<In...> /*input*/) {
    if (TracedLayer<L>) return false;
    return !Binds<L, In...> || requires { requires HasTraits<BoundLayer<L, In...>>; };
  }

  // Maps the set of possible time axes from the layer's first input to its first output.
  template <Field First, Field... Rest, Field Out, Field... MoreOut>
  static constexpr unsigned time_axes_after(unsigned axes, Values<First, Rest...> /*input*/,
                                            Values<Out, MoreOut...> /*output*/) {
    Traits traits;
    if constexpr (Binds<L, First, Rest...>) traits = traits_of<BoundLayer<L, First, Rest...>>();
    unsigned after = 0;
    for (int axis = 0; axis < ShapeOf<First>::rank; ++axis) {
      const int found = axis_after(traits, ShapeOf<First>::extents, ShapeOf<Out>::extents, axis);
      if ((axes >> axis & 1U) == 0) continue;
      if (found != no_axis) after |= 1U << found;
      // A traced layer may move an axis anywhere.
      for (int other = 0; TracedLayer<L> && other < ShapeOf<Out>::rank; ++other) {
        if (extent_of<ShapeOf<Out>>(other) == extent_of<ShapeOf<First>>(axis)) after |= 1U << other;
      }
    }
    return after;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
