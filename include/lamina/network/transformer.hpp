// TransformerEncoderLayer and TransformerDecoderLayer are compositions: they have no kernels of
// their own, and are lowered (see lowering/lowering.hpp) to attention, Linear, LayerNorm, Dropout
// and Add layers with PyTorch's names. A checkpoint stores the path, name and options of each of
// those layers, so they must not change.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "lamina/layers/activations.hpp"
#include "lamina/layers/attention/multihead_attention.hpp"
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

/// For an input x and a memory of the same width, this computes x = norm1(x + self_attn(x)), then x
/// = norm2(x + multihead_attn(x, memory)), and then y = norm3(x + linear2(ReLU(linear1(x)))). The
/// two may be followed by the memory's padding mask, or by the mask of x and then the memory's.
///
/// It takes the options of `TransformerEncoderLayer`, and `Causal` applies to `self_attn`.
template <Index Heads, Index FeedForward = 2048, class... Options>
struct TransformerDecoderLayer
    : detail::Composed<TransformerDecoderLayer<Heads, FeedForward, Options...>> {
  static constexpr std::string_view name = "TransformerDecoderLayer";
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

// These are the names of the layers around one residual branch.
struct BranchNames {
  std::string_view norm;
  std::string_view dropout;
  std::string_view add;
};

// Lowers the residual branches of both layers, in the order of PyTorch's forward pass.
template <Index Heads, Index FeedForward, class... Options>
class TransformerBranches {
 protected:
  using Given = OptionList<Options...>;
  static constexpr double rate = Given::template get<OptionKind::dropout>(Real{0.1}).value;
  static constexpr double epsilon = NormSettings<Options...>::eps;
  static constexpr bool causal = Given::has(OptionKind::causal);
  static constexpr bool known_options =
      Given::only({OptionKind::dropout, OptionKind::norm_first, OptionKind::causal, OptionKind::eps,
                   OptionKind::no_bias, OptionKind::activation});
  static constexpr bool in_range = rate >= 0 && rate <= 1 && epsilon > 0;
  using Biases = std::conditional_t<Given::has(OptionKind::no_bias), List<NoBias>, List<>>;

  // `others` are the attention's inputs after x. `Bias` is either empty or `NoBias`.
  template <bool IsCausal, Field X, Field... Others, class... Bias>
  static constexpr auto attend(auto& builder, std::string_view name, const BranchNames& names,
                               Values<X> x, Values<Others...> others, List<Bias...> /*bias*/) {
    using Norm = LayerNorm<Eps<Real{epsilon}>, Bias...>;
    using Rate = DropoutRate<Real{rate}>;
    using Attend = std::conditional_t<IsCausal, MultiheadAttention<Heads, Rate, Causal, Bias...>,
                                      MultiheadAttention<Heads, Rate, Bias...>>;
    const auto queries = lower_if<norm_before, Norm>(builder, names.norm, x);
    return finish<Norm>(builder, names, x, lower<Attend>(builder, name, queries + others));
  }

  template <Field X, class... Bias>
  static constexpr auto feed_forward(auto& builder, const BranchNames& names, Values<X> x,
                                     List<Bias...> /*bias*/) {
    using Norm = LayerNorm<Eps<Real{epsilon}>, Bias...>;
    const auto wide = lower<Linear<FeedForward, Bias...>>(
        builder, "linear1", lower_if<norm_before, Norm>(builder, names.norm, x));
    const auto active =
        lower<typename ActivationAmong<Options...>::type>(builder, "activation", wide);
    const auto narrow = lower<Linear<extent_of<X>(1), Bias...>>(
        builder, "linear2", lower<Drop>(builder, "dropout", active));
    return finish<Norm>(builder, names, x, narrow);
  }

 private:
  static constexpr bool norm_before = Given::has(OptionKind::norm_first);
  using Drop = Dropout<Real{rate}>;

  template <concepts::Layer Norm>
  static constexpr auto finish(auto& builder, const BranchNames& names, auto x, auto branch) {
    const auto sum = add(builder, names.add, x, lower<Drop>(builder, names.dropout, branch));
    return lower_if<!norm_before, Norm>(builder, names.norm, sum);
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
          false, "a transformer layer needs an activation that keeps the sequence's length"));
    }
  }
};

template <Index Heads, Index FeedForward, class... Options>
struct Lowering<TransformerEncoderLayer<Heads, FeedForward, Options...>>
    : TransformerBranches<Heads, FeedForward, Options...> {
  template <Field X, Field... Mask>
  static constexpr auto walk(auto& builder, Values<X, Mask...> input) {
    using Layer = TransformerEncoderLayer<Heads, FeedForward, Options...>;
    if constexpr (is_unmet<decltype(requirements<X, Mask...>())>) {
      return with_error_types<Layer, X, Mask...>(requirements<X, Mask...>());
    } else {
      Values<Mask...> mask;
      for (std::size_t& id : mask.ids) id = input.ids.back();
      const typename Base::Biases biases;
      const auto x = Base::template attend<Base::causal>(
          builder, "self_attn", {"norm1", "dropout1", "add1"}, select<0>(input), mask, biases);
      return Base::feed_forward(builder, {"norm2", "dropout2", "add2"}, x, biases);
    }
  }

 private:
  using Base = TransformerBranches<Heads, FeedForward, Options...>;

  template <Field... In>
  static constexpr auto requirements() {
    using Got = AttentionInputs<Heads, In...>;
    return LAMINA_NEEDS(Base::known_options,
                        "TransformerEncoderLayer takes no options but DropoutRate, NormFirst, "
                        "Causal, Eps, NoBias and WithActivation, once each") &&
           LAMINA_NEEDS(
               Base::in_range,
               "TransformerEncoderLayer needs a DropoutRate from 0 to 1 and a positive Eps") &&
           LAMINA_NEEDS(FeedForward > 0,
                        "TransformerEncoderLayer needs one or more feed-forward features") &&
           LAMINA_NEEDS(Got::sequence,
                        "TransformerEncoderLayer needs an input of (length, width), with a static "
                        "width") &&
           LAMINA_NEEDS(Got::divisible,
                        "TransformerEncoderLayer needs a number of heads that divides the width") &&
           LAMINA_NEEDS(Got::mask_fits,
                        "TransformerEncoderLayer takes no other input but a padding mask, "
                        "Of<std::uint8_t, Shape<length>>");
  }
};

// This holds if a decoder's inputs are x, a memory, and none, one or two masks.
template <Field X, Field... Rest>
inline constexpr bool are_decoder_inputs = AttentionInputs<1, X, Rest...>::memory_fits;
template <Field X, Field Memory, Field Mask, Field MemoryMask>
inline constexpr bool are_decoder_inputs<X, Memory, Mask, MemoryMask> =
    PaddingMask<Mask, X> && are_decoder_inputs<X, Memory, MemoryMask>;

template <Index Heads, Index FeedForward, class... Options>
struct Lowering<TransformerDecoderLayer<Heads, FeedForward, Options...>>
    : TransformerBranches<Heads, FeedForward, Options...> {
  template <Field... In>
  static constexpr auto walk(auto& builder, Values<In...> input) {
    using Layer = TransformerDecoderLayer<Heads, FeedForward, Options...>;
    if constexpr (is_unmet<decltype(requirements<In...>())>) {
      return with_error_types<Layer, In...>(requirements<In...>());
    } else if constexpr (sizeof...(In) == 2) {
      return decode(builder, select<0>(input), Values<>{}, select<1>(input));
    } else if constexpr (sizeof...(In) == 3) {
      return decode(builder, select<0>(input), Values<>{}, select<1, 2>(input));
    } else {
      return decode(builder, select<0>(input), select<2>(input), select<1, 3>(input));
    }
  }

 private:
  using Base = TransformerBranches<Heads, FeedForward, Options...>;

  template <Field... In>
  static constexpr auto requirements() {
    using Got = AttentionInputs<Heads, In...>;
    constexpr bool inputs_fit = are_decoder_inputs<In...>;
    return LAMINA_NEEDS(Base::known_options,
                        "TransformerDecoderLayer takes no options but DropoutRate, NormFirst, "
                        "Causal, Eps, NoBias and WithActivation, once each") &&
           LAMINA_NEEDS(
               Base::in_range,
               "TransformerDecoderLayer needs a DropoutRate from 0 to 1 and a positive Eps") &&
           LAMINA_NEEDS(FeedForward > 0,
                        "TransformerDecoderLayer needs one or more feed-forward features") &&
           LAMINA_NEEDS(Got::sequence,
                        "TransformerDecoderLayer needs an input of (length, width), with a static "
                        "width") &&
           LAMINA_NEEDS(Got::divisible,
                        "TransformerDecoderLayer needs a number of heads that divides the width") &&
           LAMINA_NEEDS(inputs_fit,
                        "TransformerDecoderLayer needs x and a memory of its width, and then no "
                        "mask, the memory's padding mask, or the masks of both");
  }

  // `memory` includes its mask, if it has one.
  static constexpr auto decode(auto& builder, auto input, auto mask, auto memory) {
    const typename Base::Biases biases;
    const auto x = Base::template attend<Base::causal>(
        builder, "self_attn", {"norm1", "dropout1", "add1"}, input, mask, biases);
    const auto y = Base::template attend<false>(builder, "multihead_attn",
                                                {"norm2", "dropout2", "add2"}, x, memory, biases);
    return Base::feed_forward(builder, {"norm3", "dropout3", "add3"}, y, biases);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
