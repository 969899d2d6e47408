// Sequential, Repeat and Residual are compositions: layers that are made of other layers. The
// public types are empty. What each one means is in its `Lowering` below, whose `walk` passes a
// "flow" (the shapes of some tensors, or an earlier error) through the children.
// lowering/lowering.hpp explains walks, and lowering/padding.hpp explains how lengths and masks
// travel with a flow.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>

#include "lamina/layers/merging.hpp"
#include "lamina/layers/reshaping.hpp"
#include "lamina/network/lowering/padding.hpp"

namespace lamina {

/// Applies each layer in turn. The layers' parameters are named by position, as in `0.weight` and
/// `2.bias`. Lengths and padding masks go to every layer that takes them, and any other inputs go
/// to the first layer.
template <class... Layers>
struct Sequential : detail::Composed<Sequential<Layers...>> {
  static constexpr std::string_view name = "Sequential";
};

/// Applies `Count` layers of one type in turn. Each has parameters of its own, which are named by
/// position. Any inputs after the first go to every one of the layers.
template <Index Count, class L>
struct Repeat : detail::Composed<Repeat<Count, L>> {
  static constexpr std::string_view name = "Repeat";
};

/// Computes y = body(x) + shortcut(x). The names of the parameters start with `body.` and
/// `shortcut.`. Lengths and padding masks go to both branches, and any other inputs after the first
/// go only to the body.
template <class Body, class Shortcut = Identity>
struct Residual : detail::Composed<Residual<Body, Shortcut>> {
  static constexpr std::string_view name = "Residual";
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// A SequentialFold is the state between two layers of a Sequential, and `>>` lowers the next layer.
// A fold expression over that operator needs no recursion, however long the Sequential is.
template <class Builder, class Flow>
struct SequentialFold {
  Builder* builder;
  Flow flow;
  Index position;

  template <class L>
  constexpr auto operator>>(std::type_identity<L> /*layer*/) const {
    auto next = lower<L>(*builder, position, flow);
    return SequentialFold<Builder, decltype(next)>{builder, next, position + 1};
  }
};

template <class... Layers>
struct Lowering<Sequential<Layers...>> {
  static constexpr bool forwards_padding = true;

  template <class Builder, class Flow>
  static constexpr auto walk(Builder& builder, Flow input) {
    return (SequentialFold<Builder, Flow>{&builder, input, 0} >> ... >>
            std::type_identity<Layers>{})
        .flow;
  }
};

template <Index Count, class L>
struct Lowering<Repeat<Count, L>> {
  static constexpr bool forwards_padding = true;

  template <class Flow>
  static constexpr auto walk(auto& builder, Flow input) {
    if constexpr (Count < 0) {
      return with_error_types<Repeat<Count, L>>(
          LAMINA_NEEDS(false, "Repeat needs a count of 0 or more"));
    } else if constexpr (Count == 0 && CarriesPadding<Flow>) {
      // There is no layer to take the padding, so it is not an error that none does.
      return also_taken<Roles::padding>(with_values(input, select<0>(input)));
    } else {
      return repeat_from<0>(builder, with_values(input, select<0>(input)), all_but_first(input));
    }
  }

  template <Field First, Field... Rest>
  static constexpr auto all_but_first(Values<First, Rest...> input) {
    Values<Rest...> rest;
    for (std::size_t i = 1; i < input.ids.size(); ++i) rest.ids[i - 1] = input.ids[i];
    return rest;
  }

  // Lowers the repetitions from number `Done` on. `rest` is the inputs after the first. This
  // recurses only while the shape keeps changing, and uses a plain loop once it stays the same.
  template <Index Done, class Flow>
  static constexpr auto repeat_from(auto& builder, Flow flow, auto rest) {
    if constexpr (Done == Count || is_unmet<Flow>) {
      return flow;
    } else if constexpr (std::same_as<decltype(lower_once(builder, Done, flow, rest)), Flow>) {
      for (Index i = Done; i < Count; ++i) flow = lower_once(builder, i, flow, rest);
      return flow;
    } else {
      return repeat_from<Done + 1>(builder, lower_once(builder, Done, flow, rest), rest);
    }
  }

  // Lowers one repetition. If the previous one had several outputs, those replace all of the
  // inputs.
  static constexpr auto lower_once(auto& builder, Index position, auto flow, auto rest) {
    if constexpr (std::tuple_size_v<decltype(flow.ids)> == 1) {
      return lower<L>(builder, position, with_values(flow, flow + rest));
    } else {
      return lower<L>(builder, position, flow);
    }
  }
};

template <class Body, class Shortcut>
struct Lowering<Residual<Body, Shortcut>> {
  static constexpr bool forwards_padding = true;

  static constexpr auto walk(auto& builder, auto input) {
    auto body = lower<Body>(builder, "body", input);
    auto shortcut = lower<Shortcut>(builder, "shortcut", with_values(input, select<0>(input)));
    if constexpr (is_unmet<decltype(body)>) {
      return body;
    } else if constexpr (is_unmet<decltype(shortcut)>) {
      return shortcut;
    } else {
      return with_branch_padding(body, shortcut, add_branches(builder, body, shortcut));
    }
  }

  // Gives the sum the padding that its branches carry. An axis of the sum may be time if it may be
  // in both branches. If the branches agree on no axis, it may be time if it may be in either.
  template <class A, class B, class Sum>
  static constexpr auto with_branch_padding([[maybe_unused]] A body, B /*shortcut*/, Sum sum) {
    if constexpr (CarriesPadding<A> && !is_unmet<Sum>) {
      constexpr unsigned both = A::time_axes & B::time_axes;
      constexpr unsigned axes = both != 0 ? both : A::time_axes | B::time_axes;
      return with_padding < axes, A::taken | B::taken > (sum, body.carried);
    } else {
      return sum;
    }
  }

  template <Field... A, Field... B>
  static constexpr auto add_branches(auto& builder, Values<A...> body, Values<B...> shortcut) {
    if constexpr (sizeof...(A) == 1 && std::same_as<List<A...>, List<B...>>) {
      return Lowering<Add>::walk(builder, body + shortcut);
    } else {
      return with_error_types<A..., B...>(
          LAMINA_NEEDS(false, "Residual needs a body and a shortcut with outputs of one shape"));
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
