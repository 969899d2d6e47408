// Defines `MultiheadAttention` and checks its inputs. bound_attention.hpp implements it.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "lamina/layers/attention/bound_attention.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {

/// Lets each position attend only to itself and to earlier positions.
struct Causal : detail::Option<detail::OptionKind::causal, true> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// Holds for an input that has one byte for each position of a sequence.
template <class F, class Sequence>
concept PaddingMask = is_typed<F> && sizeof(typename F::Element) == 1 &&
                      std::same_as<typename F::Shape, Shape<extent_of<ShapeOf<Sequence>>(0)>>;

// Holds for an input of (length, width), whose width is static.
template <class F>
concept FeatureSequence = concepts::Shape<F> && F::rank == 2 && extent_of<F>(1) != dynamic;

// Holds if the queries `In` can attend to the input F.
template <class F, class In>
concept MemoryFor = FeatureSequence<F> && extent_of<F>(1) == extent_of<ShapeOf<In>>(1);

// Checks the inputs of an attention layer. Each result is separate, so that the layer can give a
// compile error that says which check failed.
template <Index Heads, Field In, Field... Rest>
struct AttentionInputs {
  static constexpr bool sequence = FeatureSequence<In>;
  static constexpr bool divisible = Heads > 0 && extent_of<ShapeOf<In>>(1) % Heads == 0;
  // These two say what follows the first input: perhaps its mask, or a memory and perhaps its mask.
  static constexpr bool mask_fits = sizeof...(Rest) <= 1 && (PaddingMask<Rest, In> && ...);
  static constexpr bool memory_fits = false;
};
template <Index Heads, Field In, MemoryFor<In> Memory, Field... Rest>
struct AttentionInputs<Heads, In, Memory, Rest...> : AttentionInputs<Heads, In> {
  static constexpr bool mask_fits = false;
  static constexpr bool memory_fits = AttentionInputs<Heads, Memory, Rest...>::mask_fits;
};

template <class... Options>
struct AttentionSettings {
  using Given = OptionList<Options...>;
  static constexpr bool causal = Given::has(OptionKind::causal);
  static constexpr bool biased = !Given::has(OptionKind::no_bias);
  static constexpr bool drops = Given::has(OptionKind::dropout);
  static constexpr double rate = Given::template get<OptionKind::dropout>(Real{0}).value;
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Applies attention to an input of (length, width). After an input projection, each head computes
/// softmax(q k^T / sqrt(width / Heads)) v, and an output projection combines the heads. The options
/// are `Causal`, `NoBias`, and `DropoutRate`, which applies to the attention weights.
///
/// The keys and values come from the input itself, or from an optional second input, the memory,
/// which has the same width and any length. An optional last input,
/// `Of<std::uint8_t, Shape<length>>`, is a mask that is nonzero at the keys that are padding. No
/// position attends to padding, and the heads give zeros for a position that is left with nothing
/// to attend to.
template <Index Heads, class... Options>
struct MultiheadAttention {
  static constexpr std::string_view name = "MultiheadAttention";

 private:
  friend detail::PartAccess;
  using Spelling = MultiheadAttention;
  using enum detail::OptionKind;
  using Settings = detail::AttentionSettings<Options...>;

  template <detail::Field... In>
  static constexpr auto requirements() {
    using Inputs = detail::AttentionInputs<Heads, In...>;
    return LAMINA_NEEDS(Settings::Given::only({causal, no_bias, dropout}),
                        "MultiheadAttention takes no options but Causal, NoBias and DropoutRate, "
                        "once each") &&
           LAMINA_NEEDS(Settings::rate >= 0 && Settings::rate <= 1,
                        "MultiheadAttention needs a DropoutRate from 0 to 1") &&
           LAMINA_NEEDS(Inputs::sequence,
                        "MultiheadAttention needs an input of (length, width), with a static "
                        "width") &&
           LAMINA_NEEDS(Inputs::divisible,
                        "MultiheadAttention needs a number of heads that divides the width") &&
           LAMINA_NEEDS(Inputs::mask_fits || Inputs::memory_fits,
                        "MultiheadAttention takes no other input but a padding mask, "
                        "Of<std::uint8_t, Shape<length>>, or a memory of its width and its mask");
  }

  template <concepts::Shape In, detail::Field... Rest>
  using Bound = detail::BoundAttention<Heads, Settings, In, Rest...>;
};

}  // namespace lamina
