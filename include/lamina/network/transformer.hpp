// TransformerEncoderLayer is a composition: it has no kernels of its own, and is lowered (see
// lowering/lowering.hpp) to attention, Linear, LayerNorm, Dropout and Add layers with PyTorch's
// names. A checkpoint stores the path, name and options of each of those layers, so they must not
// change.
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

/// This option normalises the input of each residual branch, and not the sum after it.
struct NormFirst : detail::Option<detail::OptionKind::norm_first, true> {};

/// This option chooses the activation inside a layer, as in `WithActivation<Tanh>`.
template <concepts::Layer L>
struct WithActivation : detail::Option<detail::OptionKind::activation, true> {};

/// For an input of shape (length, width), this computes x = norm1(x + self_attn(x)) and then y =
/// norm2(x + linear2(ReLU(linear1(x)))). `linear1` has `FeedForward` output features. Dropout is
/// applied to the attention weights, after the activation, and at the end of each branch. An
/// optional second input is the padding mask of `MultiheadAttention`.
///
/// The options are `DropoutRate` (0.1 by default), `NormFirst`, `Causal`, `Eps` (1e-5 by default),
/// `NoBias` and `WithActivation`.
template <Index Heads, Index FeedForward = 2048, class... Options>
struct TransformerEncoderLayer
    : detail::Composed<TransformerEncoderLayer<Heads, FeedForward, Options...>> {
  static constexpr std::string_view name = "TransformerEncoderLayer";
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// This finds the layer that `WithActivation` names among the options, and is ReLU by default.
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
      return with_error_types<Layer, In...>(requirements<In...>());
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

  // Lowers the layers in the order of PyTorch's forward pass. `Padded` is the mask, if there is
  // one, and `Bias` is either empty or `NoBias`.
  template <Field X, Field... Padded, class... Bias>
  static constexpr auto encode(auto& builder, Values<X, Padded...> input, List<Bias...> /*bias*/) {
    using Norm = LayerNorm<Eps<Real{epsilon}>, Bias...>;
    using Rate = DropoutRate<Real{rate}>;
    using Attend = std::conditional_t<Given::has(OptionKind::causal),
                                      MultiheadAttention<Heads, Rate, Causal, Bias...>,
                                      MultiheadAttention<Heads, Rate, Bias...>>;

    const Values<X> x{input.ids[0]};
    input.ids[0] = lower_if<norm_before, Norm>(builder, "norm1", x).ids[0];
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

  // Lowers L if `Wanted` is true, and otherwise passes the flow through.
  template <bool Wanted, concepts::Layer L>
  static constexpr auto lower_if(auto& builder, std::string_view name, auto flow) {
    if constexpr (Wanted) {
      return lower<L>(builder, name, flow);
    } else {
      return flow;
    }
  }

  // Adds a branch to its input x. The other layers have been checked already, so only the
  // activation that the user chose can have failed or changed the shape.
  template <Field X, class Flow>
  static constexpr auto add(auto& builder, std::string_view name, Values<X> x, Flow branch) {
    if constexpr (is_unmet<Flow>) {
      return branch;
    } else if constexpr (std::is_same_v<Flow, Values<X>>) {
      return lower<Add>(builder, name, Values<X, X>{x.ids[0], branch.ids[0]});
    } else {
      return with_error_types<X, Flow>(LAMINA_NEEDS(
          false, "TransformerEncoderLayer needs an activation that keeps the sequence's length"));
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
