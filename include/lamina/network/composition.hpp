// Layers made of other layers.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>

#include "lamina/layers/merging.hpp"
#include "lamina/layers/reshaping.hpp"
#include "lamina/network/lowering/padding.hpp"

namespace lamina {

/// Each layer in turn. Their parameters are named by position: `0.weight`, `2.bias`. Lengths and
/// padding masks go to every layer that takes them, and other inputs to the first layer.
template <class... Layers>
struct Sequential : detail::Composed<Sequential<Layers...>> {
  static constexpr std::string_view name = "Sequential";
};

/// `Count` layers of one type in turn, each with parameters of its own, named by position. Inputs
/// after the first go to every one of them.
template <Index Count, class L>
struct Repeat : detail::Composed<Repeat<Count, L>> {
  static constexpr std::string_view name = "Repeat";
};

/// y = body(x) + shortcut(x). Their parameters are named `body.` and `shortcut.`. Lengths and
/// padding masks go to both, and other inputs after the first to the body alone.
template <class Body, class Shortcut = Identity>
struct Residual : detail::Composed<Residual<Body, Shortcut>> {
  static constexpr std::string_view name = "Residual";
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// A Sequential part of the way through. It is folded, so a long one needs no deep recursion.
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
  static constexpr bool hands_padding_on = true;

  template <class Builder, class Flow>
  static constexpr auto walk(Builder& builder, Flow input) {
    return (SequentialFold<Builder, Flow>{&builder, input, 0} >> ... >>
            std::type_identity<Layers>{})
        .flow;
  }
};

template <Index Count, class L>
struct Lowering<Repeat<Count, L>> {
  static constexpr bool hands_padding_on = true;

  template <class Flow>
  static constexpr auto walk(auto& builder, Flow input) {
    if constexpr (Count < 0) {
      return about<Repeat<Count, L>>(LAMINA_NEEDS(false, "Repeat needs a count of 0 or more"));
    } else if constexpr (Count == 0 && CarriesPadding<Flow>) {
      return also_taken<Roles::padding>(with_values(input, select<0>(input)));
    } else {
      return from<0>(builder, with_values(input, select<0>(input)), all_but_first(input));
    }
  }

  template <Field First, Field... Rest>
  static constexpr auto all_but_first(Values<First, Rest...> input) {
    Values<Rest...> rest;
    for (std::size_t i = 1; i < input.numbers.size(); ++i) rest.numbers[i - 1] = input.numbers[i];
    return rest;
  }

  // Recurses only while the shape keeps changing.
  template <Index Done, class Flow>
  static constexpr auto from(auto& builder, Flow flow, auto rest) {
    if constexpr (Done == Count || is_unmet<Flow>) {
      return flow;
    } else if constexpr (std::same_as<decltype(once(builder, Done, flow, rest)), Flow>) {
      for (Index i = Done; i < Count; ++i) flow = once(builder, i, flow, rest);
      return flow;
    } else {
      return from<Done + 1>(builder, once(builder, Done, flow, rest), rest);
    }
  }

  // A layer with several outputs has replaced the other inputs too.
  static constexpr auto once(auto& builder, Index position, auto flow, auto rest) {
    if constexpr (std::tuple_size_v<decltype(flow.numbers)> == 1) {
      return lower<L>(builder, position, with_values(flow, flow + rest));
    } else {
      return lower<L>(builder, position, flow);
    }
  }
};

template <class Body, class Shortcut>
struct Lowering<Residual<Body, Shortcut>> {
  static constexpr bool hands_padding_on = true;

  static constexpr auto walk(auto& builder, auto input) {
    auto body = lower<Body>(builder, "body", input);
    auto shortcut = lower<Shortcut>(builder, "shortcut", with_values(input, select<0>(input)));
    if constexpr (is_unmet<decltype(body)>) {
      return body;
    } else if constexpr (is_unmet<decltype(shortcut)>) {
      return shortcut;
    } else {
      return pad_like(body, shortcut, join(builder, body, shortcut));
    }
  }

  // The sum has the steps where both terms do, or else where one does.
  template <class A, class B, class Sum>
  static constexpr auto pad_like([[maybe_unused]] A body, B /*shortcut*/, Sum sum) {
    if constexpr (CarriesPadding<A> && !is_unmet<Sum>) {
      constexpr unsigned both = A::time_axes & B::time_axes;
      constexpr unsigned axes = both != 0 ? both : A::time_axes | B::time_axes;
      return with_padding < axes, A::taken | B::taken > (sum, body.carried);
    } else {
      return sum;
    }
  }

  template <Field... A, Field... B>
  static constexpr auto join(auto& builder, Values<A...> body, Values<B...> shortcut) {
    if constexpr (sizeof...(A) == 1 && std::same_as<List<A...>, List<B...>>) {
      return Lowering<Add>::walk(builder, body + shortcut);
    } else {
      return about<A..., B...>(
          LAMINA_NEEDS(false, "Residual needs a body and a shortcut with outputs of one shape"));
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
