// Defines `Embedding` and `PositionEmbedding`, which learn a vector for each token and for each
// position in a sequence.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "lamina/backend/embedding_kernels.hpp"
#include "lamina/layers/device_error.hpp"
#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Shape Tokens, Index Count, Index Width, Index PaddingToken>
struct BoundEmbedding;

// Implements `Embedding` for tokens of this shape. `PaddingToken` is the token whose vector gets no
// gradient, or -1 if there is none.
template <Index... Extents, Index Count, Index Width, Index PaddingToken>
struct BoundEmbedding<Shape<Extents...>, Count, Width, PaddingToken> {
  using Output = Shape<Extents..., Width>;

  static constexpr std::array parameters{Parameter{
      .name = "weight", .shape = {Count, Width}, .deviation = 1, .zero_row = PaddingToken}};

  static constexpr Traits traits{
      .keeps_output = false,
      .reports = true,
      .definition = {.computes = Computes::embedding, .number = PaddingToken}};
  // Each token is looked up alone, so a sequence can be fed one time step at a time.
  static constexpr bool streams = true;

  template <class Context>
  using Kernel = Embeddings<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    // If a token is out of range, this makes the model throw after the pass.
    const auto tokens = context.input();
    context.report(context.queue(), DeviceErrorKind::token, tokens.data(),
                   tokens.size() / context.batch_size(), 0, Count - 1);
    if constexpr (std::same_as<typename Context::Device, Cpu>) {
      if (const auto* table = context.packed(0)) {
        table->copy_columns(context.queue(), tokens.data(), 1, as_matrix(context.output(), Width));
        return;
      }
    }
    Kernel<Context>::forward(context.queue(), operands(context));
  }

  static constexpr ParameterUse parameter_use(std::size_t /*parameter*/) {
    return ParameterUse::table;
  }

  template <class Context>
  static void backward(const Context& context) {
    if (context.gradient(0).data() == nullptr) return;
    Kernel<Context>::backward(context.queue(), operands(context));
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return context.training() ? Kernel<Context>::workspace(context.queue(), operands(context)) : 0;
  }

  template <class Context>
  static EmbeddingOperands<typename Context::Scalar> operands(const Context& context) {
    return {.rows = context.input().size(),
            .count = Count,
            .width = Width,
            .padding = PaddingToken,
            .tokens = context.input().data(),
            .weight = context.parameter(0).data(),
            .y = context.output().data(),
            .dy = context.output_gradient().data(),
            .dweight = context.gradient(0).data()};
  }
};

// Implements `PositionEmbedding` for an input of (length, width), with a table of `Rows` positions.
template <concepts::Shape In, Index Rows>
struct BoundPositionEmbedding {
  using Output = In;

  static constexpr std::array parameters{
      Parameter{.name = "weight", .shape = {Rows, extent_of<In>(1)}, .deviation = 1}};

  static constexpr Traits traits{.keeps_input = false,
                                 .keeps_output = false,
                                 .flops = static_size<In>,
                                 .definition = {Computes::position_embedding}};

  // A sequence cannot be fed one time step at a time, since a lone step does not say which position
  // it has.
  static constexpr bool streams = false;

  static void sizes(LayerSizes& layer) {
    layer.require_at_least(Rows, layer.input(0, 0), "a MaxLength");
  }

  template <class Context>
  static void forward(const Context& context) {
    const auto x = context.input();
    if (x.size() == 0) return;
    Embeddings<typename Context::Device, typename Context::Scalar>::add_to_rows(
        context.queue(), as_matrix(x, sample_size(x)), context.parameter(0).data(),
        context.output().data());
  }

  // Copies dy to dx, by applying no activation, and adds each sample's dy to the weight's gradient.
  static void backward(const auto& context) {
    const auto dx = context.input_gradient();
    if (sample_size(dx) == 0) return;
    const auto dy = as_matrix(context.output_gradient(), sample_size(dx));
    for_each(context.queue(), dx.size(), Activate{Activation::none}, dx.data(), dy.data);
    if (auto* dweight = context.gradient(0).data()) add_rows(context.queue(), dy, dweight);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Chooses a token whose vector starts as zeros and gets no gradient. A negative number counts from
/// the end of the vocabulary.
template <Index Token>
struct PaddingIdx : detail::Option<detail::OptionKind::padding_idx, Token> {};

/// Replaces each token of an `Of<std::int64_t, S>` input with that row of `weight`, so the output
/// has an extra last axis of `Width`. A pass throws if a token is not from 0 to `Count` - 1. The
/// only option is `PaddingIdx`.
template <Index Count, Index Width, class... Options>
struct Embedding {
  static constexpr std::string_view name = "Embedding";

 private:
  friend detail::PartAccess;
  using Spelling = Embedding;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  static constexpr Index padding_token = Given::template get<padding_idx>(Index{0});
  static constexpr Index padding_row =
      Given::has(padding_idx) ? padding_token + (padding_token < 0 ? Count : 0) : -1;

  template <detail::Field In>
  static constexpr auto requirements() {
    constexpr bool integers = std::same_as<typename detail::Typed<In>::Element, std::int64_t>;
    return LAMINA_NEEDS(Given::only({padding_idx}),
                        "Embedding takes no option but PaddingIdx, once") &&
           LAMINA_NEEDS(Count > 0 && Width > 0, "Embedding needs a positive count and width") &&
           LAMINA_NEEDS(padding_token >= -Count && padding_token < Count,
                        "Embedding needs a PaddingIdx that is one of its tokens") &&
           LAMINA_NEEDS(integers, "Embedding needs tokens as its input: Of<std::int64_t, Shape>");
  }

  template <detail::Field In>
  using Bound = detail::BoundEmbedding<detail::ShapeOf<In>, Count, Width, padding_row>;
};

/// Sets how many positions a `PositionEmbedding` learns, which is the longest input that it takes.
template <Index Length>
struct MaxLength : detail::Option<detail::OptionKind::max_length, Length> {};

/// Adds row i of a learned `weight` to step i of an input of (length, width). Its initial values
/// are standard normal, as an `Embedding`'s are. The only option is `MaxLength`, the weight's
/// number of rows. That is the input's length by default, so a `dynamic` length needs the option.
template <class... Options>
struct PositionEmbedding {
  static constexpr std::string_view name = "PositionEmbedding";

 private:
  friend detail::PartAccess;
  using Spelling = PositionEmbedding;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  template <concepts::Shape In>
  static constexpr Index rows = Given::template get<max_length>(detail::extent_of<In>(0));

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({max_length}),
                        "PositionEmbedding takes no option but MaxLength, once") &&
           LAMINA_NEEDS(In::rank == 2, "PositionEmbedding needs an input of (length, width)") &&
           LAMINA_NEEDS(detail::extent_of<In>(1) != dynamic,
                        "PositionEmbedding needs a static width, since that sizes its weight") &&
           LAMINA_NEEDS(rows<In> > 0,
                        "PositionEmbedding needs a static length, or a positive MaxLength<N>") &&
           LAMINA_NEEDS(rows<In> >= detail::extent_of<In>(0),
                        "PositionEmbedding needs an input that is no longer than its MaxLength");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundPositionEmbedding<In, rows<In>>;
};

}  // namespace lamina
