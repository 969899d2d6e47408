// How a composition hands lengths and padding masks on to each layer that takes them.
//
// Once a composition is given some, a WithPadding flows through it in place of plain Values.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lamina/network/lowering/lowering.hpp"
#include "lamina/plan/time_axis.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What the inputs of a layer are, as bits of a set. The first input is always data.
struct Roles {
  static constexpr unsigned data = 1;
  static constexpr unsigned lengths = 2;
  static constexpr unsigned mask = 4;
  static constexpr unsigned padding = lengths | mask;
};

using SequenceLength = Of<std::int64_t, Shape<>>;

template <Field F>
constexpr unsigned role_of() {
  const bool bytes = std::same_as<typename Typed<F>::Element, std::uint8_t>;
  if (bytes && ShapeOf<F>::rank == 1) return Roles::mask;
  return std::same_as<F, SequenceLength> ? Roles::lengths : Roles::data;
}

// A bit for each of the values that has one of these roles.
template <Field First, Field... Rest>
constexpr std::uint64_t places_of(unsigned roles, Values<First, Rest...> /*values*/) {
  std::uint64_t places = 0;
  std::uint64_t place = 1;
  for (const unsigned role : {Roles::data, role_of<Rest>()...}) {
    if ((role & roles) != 0) places |= place;
    place <<= 1U;
  }
  return places;
}

template <class Flow>
concept HasPadding = places_of(Roles::padding, Flow{}) != 0;

constexpr std::size_t nth_set_bit(std::uint64_t bits, std::size_t n) {
  for (; n > 0; --n) bits &= bits - 1;
  return to_size(std::countr_zero(bits));
}

// The values whose bits are set.
template <std::uint64_t Places, Field... F>
constexpr auto pick(Values<F...> values) {
  return [&]<std::size_t... N>(std::index_sequence<N...>) {
    return select<nth_set_bit(Places, N)...>(values);
  }(std::make_index_sequence<to_size(std::popcount(Places))>{});
}

template <unsigned Wanted, Field... F>
constexpr auto with_roles(Values<F...> values) {
  return pick<places_of(Wanted, Values<F...>{})>(values);
}

// The roles in a list of lengths and masks.
template <Field... F>
constexpr unsigned roles_in(Values<F...> /*padding*/) {
  return (0U | ... | role_of<F>());
}

// Some values, and the lengths and masks that go with them unless they include their own.
// `TimeAxes` has a bit for each axis of the first value that may be the steps which those describe.
// `Taken` has the roles that some layer took, and `certain` once a built-in layer did.
template <class Own, class Carried, unsigned TimeAxes, unsigned Taken>
struct WithPadding : Own {
  static constexpr unsigned time_axes = TimeAxes;
  static constexpr unsigned taken = Taken;

  Carried carried{};
};

inline constexpr unsigned any_axis = ~0U;
// A user's layer may take an integer for another purpose, such as a class to condition on.
inline constexpr unsigned certain = 8;

template <class Flow>
concept CarriesPadding = requires { Flow::time_axes; };

template <Field... F>
constexpr Values<F...> own_values(Values<F...> flow) {
  return flow;
}

constexpr auto padding_of(CarriesPadding auto flow) {
  return with_roles<Roles::padding>(flow + flow.carried);
}

template <unsigned TimeAxes, unsigned Taken, class Own, class Carried>
constexpr auto with_padding(Own values, [[maybe_unused]] Carried padding) {
  if constexpr (HasPadding<Own>) {
    return WithPadding<Own, Values<>, TimeAxes, Taken>{values, {}};
  } else {
    for (std::size_t& number : padding.numbers) number |= bypassed_bit;
    return WithPadding<Own, Carried, TimeAxes, Taken>{values, padding};
  }
}

// Other values in the place of a flow's own, with any padding that it has.
template <class Flow>
constexpr auto with_values([[maybe_unused]] Flow flow, auto values) {
  if constexpr (CarriesPadding<Flow>) {
    return with_padding<Flow::time_axes, Flow::taken>(values, padding_of(flow));
  } else {
    return values;
  }
}

// The same flow, after some other layer has taken these roles.
template <unsigned Taken, CarriesPadding Flow>
constexpr auto also_taken(Flow flow) {
  return with_padding < Flow::time_axes, Flow::taken | Taken > (own_values(flow), flow.carried);
}

// These verdicts are outside the templates that give them, whose long names an error would repeat.
constexpr auto padding_not_taken() {
  return LAMINA_NEEDS(false,
                      "lengths or a mask need a layer that takes them: LSTM and GRU take lengths, "
                      "and attention takes a mask");
}
constexpr auto steps_changed() {
  return LAMINA_NEEDS(false,
                      "an earlier layer changed the steps that the lengths or the mask describe; "
                      "use a Graph, and name this layer's inputs");
}

template <class Flow>
concept LeavesPadding =
    CarriesPadding<Flow> && ((roles_in(decltype(Flow::carried){}) & ~Flow::taken) != 0);

// The output of a layer that was given padding, unless it ignored that.
template <class Flow>
constexpr auto require_taken(Flow output) {
  if constexpr (LeavesPadding<Flow>) {
    return about<decltype(output.carried)>(padding_not_taken());
  } else {
    return output;
  }
}

// What comes out of a composition, as the layers outside it see it.
template <class Flow>
constexpr auto without_padding(Flow output) {
  if constexpr (CarriesPadding<Flow>) {
    return own_values(output);
  } else {
    return output;
  }
}

template <class L>
concept HandsPaddingOn = requires { Lowering<L>::hands_padding_on; };

// A composition that is given padding.
template <concepts::Layer L, HasPadding Flow>
  requires(HandsPaddingOn<L> && !CarriesPadding<Flow>)
struct Route<L, Flow> {
  static constexpr auto walk(auto& builder, Flow input) {
    return without_padding(
        require_taken(Lowering<L>::walk(builder, with_padding<any_axis, 0>(input, Values<>{}))));
  }
};

// Any other layer inside one, which gets only the padding that it takes.
template <concepts::Layer L, CarriesPadding Flow>
  requires(!HandsPaddingOn<L>)
struct Route<L, Flow> {
  static constexpr auto walk(auto& builder, Flow flow) {
    constexpr unsigned roles = wanted();
    using In = With<roles>;
    const In input = with_roles < Roles::data | roles > (flow + flow.carried);
    constexpr bool built_in = is_built_in(In{});
    // A built-in layer has its steps on the first axis, and a user's may have them on any.
    constexpr unsigned axes = Flow::time_axes & (roles != 0 && built_in ? 1U : any_axis);
    if constexpr (roles != 0 && axes == 0 && (built_in || (Flow::taken & certain) != 0)) {
      return about<L, Data>(steps_changed());
    } else if constexpr (!accepts<In>) {
      return Lowering<L>::walk(builder, input);
    } else {
      const auto output = Lowering<L>::walk(builder, input);
      constexpr unsigned taken = Flow::taken | roles | (roles != 0 && built_in ? certain : 0);
      return with_padding<follow(axes, In{}, decltype(output){}), taken>(output, padding_of(flow));
    }
  }

 private:
  using All = decltype(Flow{} + Flow{}.carried);
  template <unsigned Wanted>
  using With = decltype(with_roles<Roles::data | Wanted>(All{}));
  using Data = With<0>;

  template <class In>
  static constexpr bool accepts =
      !is_unmet<decltype(Lowering<L>::walk(std::declval<ParameterCounter&>(), In{}))>;

  template <Field First, Field... Rest>
  static auto fitting_mask(Values<First, Rest...>)
      -> Values<First, Rest..., Of<std::uint8_t, Shape<extent_of<ShapeOf<First>>(0)>>>;

  // A layer that takes a role gets all the values that have it, so one that does not fit is an
  // error and is never left out.
  static constexpr unsigned wanted() {
    constexpr unsigned present = roles_in(decltype(padding_of(Flow{})){});
    if constexpr (accepts<All>) {
      return present;
    } else if constexpr (takes<present & Roles::lengths,
                               decltype(Data{} + Values<SequenceLength>{})>()) {
      return Roles::lengths;
    } else if constexpr (takes<present & Roles::mask, decltype(fitting_mask(Data{}))>()) {
      return Roles::mask;
    } else {
      return binds(Data{}) || !binds(All{}) ? 0 : present;  // for the layer's own message
    }
  }

  // Whether it accepts the values of this role, or would accept the usual one.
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

  template <Field... In>
  static constexpr bool is_built_in(Values<In...> /*input*/) {
    return !Binds<L, In...> || requires { requires HasTraits<BoundLayer<L, In...>>; };
  }

  template <Field First, Field... Rest, Field Out>
  static constexpr unsigned follow(unsigned axes, Values<First, Rest...> /*input*/,
                                   Values<Out> /*output*/) {
    Traits traits;
    if constexpr (Binds<L, First, Rest...>) traits = traits_of<BoundLayer<L, First, Rest...>>();
    unsigned after = 0;
    for (int axis = 0; axis < ShapeOf<First>::rank; ++axis) {
      const int found = axis_after(traits, ShapeOf<First>::extents, ShapeOf<Out>::extents, axis);
      if (found != no_axis && (axes >> axis & 1U) != 0) after |= 1U << found;
    }
    return after;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
