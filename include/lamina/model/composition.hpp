// Layers made of other layers.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/layers/reshaping.hpp"
#include "lamina/layers/sum.hpp"
#include "lamina/model/lowering.hpp"

namespace lamina {

/// Each layer in turn. Their parameters are named by position: `0.weight`, `2.bias`.
template <concepts::Layer... Layers>
struct Sequential {
  static constexpr std::string_view name = "Sequential";
  using Composition = Sequential;
};

/// `Count` layers of one type in turn, each with parameters of its own, named by position.
template <Index Count, concepts::Layer L>
struct Repeat {
  static constexpr std::string_view name = "Repeat";
  using Composition = Repeat;
};

/// y = body(x) + shortcut(x). Their parameters are named `body.` and `shortcut.`.
template <concepts::Layer Body, concepts::Layer Shortcut = Identity>
struct Residual {
  static constexpr std::string_view name = "Residual";
  using Composition = Residual;
};

namespace detail {

// A Sequential part of the way through. It is folded, so a long one needs no deep recursion.
template <class Builder, class Flow>
struct Chain {
  Builder* builder;
  Flow flow;
  Index position;

  template <concepts::Layer L>
  constexpr auto operator>>(L /*layer*/) const {
    auto next = lower<L>(*builder, position, flow);
    return Chain<Builder, decltype(next)>{builder, next, position + 1};
  }
};

template <concepts::Layer... Layers>
struct Lowering<Sequential<Layers...>> {
  template <class Builder, class Flow>
  static constexpr auto walk(Builder& builder, Flow input) {
    return (Chain<Builder, Flow>{&builder, input, 0} >> ... >> Layers{}).flow;
  }
};

template <Index Count, concepts::Layer L>
struct Lowering<Repeat<Count, L>> {
  // Recurses only while the shape keeps changing.
  template <Index Done = 0, class Flow>
  static constexpr auto walk(auto& builder, Flow flow) {
    if constexpr (Count < 0) {
      return about<Repeat<Count, L>>(LAMINA_NEEDS(false, "Repeat needs a count of 0 or more"));
    } else if constexpr (Done == Count) {
      return flow;
    } else if constexpr (std::same_as<decltype(lower<L>(builder, Done, flow)), Flow>) {
      for (Index i = Done; i < Count; ++i) flow = lower<L>(builder, i, flow);
      return flow;
    } else {
      return walk<Done + 1>(builder, lower<L>(builder, Done, flow));
    }
  }
};

template <concepts::Layer Body, concepts::Layer Shortcut>
struct Lowering<Residual<Body, Shortcut>> {
  static constexpr auto walk(auto& builder, auto input) {
    auto body = lower<Body>(builder, "body", input);
    auto shortcut = lower<Shortcut>(builder, "shortcut", input);
    if constexpr (is_unmet<decltype(body)>) {
      return body;
    } else if constexpr (is_unmet<decltype(shortcut)>) {
      return shortcut;
    } else {
      return join(builder, body, shortcut);
    }
  }

  template <Field... A, Field... B>
  static constexpr auto join(auto& builder, Values<A...> body, Values<B...> shortcut) {
    if constexpr (sizeof...(A) == 1 && Binds<Sum, A..., B...>) {
      return Lowering<Sum>::walk(builder, Values<A..., B...>{body.numbers[0], shortcut.numbers[0]});
    } else {
      return about<A..., B...>(
          LAMINA_NEEDS(false, "Residual needs a body and a shortcut with outputs of one shape"));
    }
  }
};

}  // namespace detail
}  // namespace lamina
