#pragma once

#include <string_view>
#include <type_traits>

#include "lamina/layers/activations.hpp"
#include "lamina/layers/attention.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/layers/merging.hpp"
#include "lamina/layers/normalisation.hpp"
#include "lamina/network/lowering/lowering.hpp"

namespace lamina {

/// Normalises the input of each residual branch, and not the sum after it.
struct NormFirst : detail::Option<detail::OptionKind::norm_first, true> {};

/// The activation inside a layer, as in `WithActivation<Tanh>`.
template <concepts::Layer L>
struct WithActivation : detail::Option<detail::OptionKind::activation, true> {};

/// On (length, width): x = norm1(x + self_attn(x)), then y = norm2(x + linear2(ReLU(linear1(x)))),
/// with `FeedForward` features between the two products. Dropout follows the attention's weights,
/// the activation and each branch. An optional second input is `MultiheadAttention`'s padding mask.
/// Options: `DropoutRate` (0.1), `NormFirst`, `Causal`, `Eps` (1e-5), `NoBias`, `WithActivation`.
template <Index Heads, Index FeedForward = 2048, class... Options>
struct TransformerEncoderLayer
    : detail::Composed<TransformerEncoderLayer<Heads, FeedForward, Options...>> {
  static constexpr std::string_view name = "TransformerEncoderLayer";
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class... Options>
struct ActivationAmong : std::type_identity<ReLU> {};
template <class Other, class... Rest>
struct ActivationAmong<Other, Rest...> : ActivationAmong<Rest...> {};
template <concepts::Layer L, class... Rest>
struct ActivationAmong<WithActivation<L>, Rest...> : std::type_identity<L> {};

template <Index Heads, Index FeedForward, class... Options>
struct Lowering<TransformerEncoderLayer<Heads, FeedForward, Options...>> {
  template <Field... In>
  static constexpr auto walk(auto& builder, Values<In...> input) {
    using Layer = TransformerEncoderLayer<Heads, FeedForward, Options...>;
    if constexpr (is_unmet<decltype(requirements<In...>())>) {
      return about<Layer, In...>(requirements<In...>());
    } else if constexpr (Given::has(OptionKind::no_bias)) {
      return encode(builder, input, List<NoBias>{});
    } else {
      return encode(builder, input, List<>{});
    }
  }

 private:
  using Given = OptionList<Options...>;
  static constexpr double rate = Given::template get<OptionKind::dropout>(Real{0.1}).value;
  static constexpr double epsilon = NormSettings<Options...>::eps;
  static constexpr bool norm_before = Given::has(OptionKind::norm_first);
  using Drop = Dropout<Real{rate}>;

  template <Field... In>
  static constexpr auto requirements() {
    using enum OptionKind;
    using Got = AttentionInputs<Heads, In...>;
    return LAMINA_NEEDS(Given::only({dropout, norm_first, causal, eps, no_bias, activation}),
                        "TransformerEncoderLayer takes no options but DropoutRate, NormFirst, "
                        "Causal, Eps, NoBias and WithActivation, once each") &&
           LAMINA_NEEDS(
               rate >= 0 && rate <= 1 && epsilon > 0,
               "TransformerEncoderLayer needs a DropoutRate from 0 to 1 and a positive Eps") &&
           LAMINA_NEEDS(FeedForward > 0,
                        "TransformerEncoderLayer needs one or more feed-forward features") &&
           LAMINA_NEEDS(Got::sequence,
                        "TransformerEncoderLayer needs an input of (length, width)") &&
           LAMINA_NEEDS(Got::divisible,
                        "TransformerEncoderLayer needs a number of heads that divides the width") &&
           LAMINA_NEEDS(Got::mask_fits,
                        "TransformerEncoderLayer takes no other input but a padding mask, "
                        "Of<std::uint8_t, Shape<length>>");
  }

  // Steps are lowered in the order of PyTorch's forward pass.
  template <Field X, Field... Padded, class... Bias>
  static constexpr auto encode(auto& builder, Values<X, Padded...> input, List<Bias...> /*bias*/) {
    using Norm = LayerNorm<Eps<Real{epsilon}>, Bias...>;
    using Rate = DropoutRate<Real{rate}>;
    using Attend = std::conditional_t<Given::has(OptionKind::causal),
                                      MultiheadAttention<Heads, Rate, Causal, Bias...>,
                                      MultiheadAttention<Heads, Rate, Bias...>>;

    const Values<X> x{input.numbers[0]};
    input.numbers[0] = lower_if<norm_before, Norm>(builder, "norm1", x).numbers[0];
    const auto attended =
        lower<Drop>(builder, "dropout1", lower<Attend>(builder, "self_attn", input));
    const auto y =
        lower_if<!norm_before, Norm>(builder, "norm1", add(builder, "add1", x, attended));

    const auto wide = lower<Linear<FeedForward, Bias...>>(
        builder, "linear1", lower_if<norm_before, Norm>(builder, "norm2", y));
    const auto active =
        lower<typename ActivationAmong<Options...>::type>(builder, "activation", wide);
    const auto narrow = lower<Linear<extent_of<X>(1), Bias...>>(
        builder, "linear2", lower<Drop>(builder, "dropout", active));
    const auto sum = add(builder, "add2", y, lower<Drop>(builder, "dropout2", narrow));
    return lower_if<!norm_before, Norm>(builder, "norm2", sum);
  }

  template <bool Wanted, concepts::Layer L>
  static constexpr auto lower_if(auto& builder, std::string_view name, auto flow) {
    if constexpr (Wanted) {
      return lower<L>(builder, name, flow);
    } else {
      return flow;
    }
  }

  // Only the user's activation can have spoilt the branch.
  template <Field X, class Flow>
  static constexpr auto add(auto& builder, std::string_view name, Values<X> x, Flow branch) {
    if constexpr (is_unmet<Flow>) {
      return branch;
    } else if constexpr (std::is_same_v<Flow, Values<X>>) {
      return lower<Add>(builder, name, Values<X, X>{x.numbers[0], branch.numbers[0]});
    } else {
      return about<X, Flow>(LAMINA_NEEDS(
          false, "TransformerEncoderLayer needs an activation that keeps the sequence's length"));
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
