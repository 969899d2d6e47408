// Defines multi-head self-attention. This file does the input and output projections, which are
// GEMMs, and the backend's `Attention` kernel (backend/attention.hpp) does the attention between
// them.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>

#include "lamina/backend/attention_kernels.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {

/// Lets each position attend only to itself and to earlier positions.
struct Causal : detail::Option<detail::OptionKind::causal, true> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// Holds for an input that has one byte for each position of a sequence.
template <class F, Index Length>
concept PaddingMask = is_typed<F> && sizeof(typename F::Element) == 1 &&
                      std::same_as<typename F::Shape, Shape<Length>>;

// Checks the inputs of an attention layer. Each result is separate, so that the layer can give a
// compile error that says which check failed.
template <Index Heads, Field In, Field... Rest>
struct AttentionInputs {
  static constexpr Index length = extent_of<ShapeOf<In>>(0);
  static constexpr Index width = extent_of<ShapeOf<In>>(1);
  static constexpr bool sequence = concepts::StaticShape<In> && ShapeOf<In>::rank == 2;
  static constexpr bool divisible = Heads > 0 && width % Heads == 0;
  static constexpr bool mask_fits = sizeof...(Rest) <= 1 && (PaddingMask<Rest, length> && ...);
};

template <class... Options>
struct AttentionSettings {
  using Given = OptionList<Options...>;
  static constexpr bool causal = Given::has(OptionKind::causal);
  static constexpr bool biased = !Given::has(OptionKind::no_bias);
  static constexpr bool drops = Given::has(OptionKind::dropout);
  static constexpr double rate = Given::template get<OptionKind::dropout>(Real{0}).value;
};

// Implements `MultiheadAttention` for an input of (length, width). `Padded` says whether a padding
// mask is the second input.
template <concepts::StaticShape In, Index Heads, bool Padded, class Settings>
struct BoundAttention {
  static constexpr Index length = extent_of<In>(0);
  static constexpr Index width = extent_of<In>(1);
  // One sample has this many attention weights, which are the outputs of the softmax.
  static constexpr Index attention_weights = Heads * length * length;

  using Output = In;
  using MaskLayer = Dropout<>;
  using MaskShape = Shape<attention_weights>;

  // The projections' weights are stored transposed, as Linear's are. As in PyTorch, the input
  // projection has Xavier's initialisation, whose gain is sqrt(6 fan_in / (fan_in + fan_out)).
  static constexpr std::array parameters{
      Parameter{.name = "in_proj_weight",
                .shape = {3 * width, width},
                .fan_in = width,
                .gain = 1.224744871391589,
                .order = {1, 0}},
      Parameter{.name = "in_proj_bias", .shape = {3 * width}, .role = trained_if(Settings::biased)},
      Parameter{
          .name = "out_proj.weight", .shape = {width, width}, .fan_in = width, .order = {1, 0}},
      Parameter{.name = "out_proj.bias", .shape = {width}, .role = trained_if(Settings::biased)}};

  // The forward pass saves the queries, keys and values, then the heads' outputs, then with dropout
  // a byte of mask for each attention weight. The backward pass recomputes the attention weights,
  // so that mask is all that grows with the square of the length.
  static constexpr Traits traits{
      .keeps_output = false,
      .saved_scalars =
          4 * In::size + (Settings::drops ? divide_up(attention_weights, sizeof(float)) : 0),
      .dropout = Settings::drops ? Settings::rate : -1,
      .flops = 8 * In::size * width + 4 * In::size * length,
      .padded = Padded,
      .definition = {
          .computes = Settings::causal ? Computes::causal_attention : Computes::attention,
          .number = Heads}};

  template <class Context>
  using Kernel = Attention<typename Context::Device, typename Context::Scalar>;

  // A Predictor packs the weights of both projections.
  static constexpr ParameterUse parameter_use(std::size_t parameter) {
    return parameter % 2 == 0 ? ParameterUse::transposed_factor : ParameterUse::plain;
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void forward(const Context& context) {
    auto queue = context.queue();
    T* qkv = context.training() ? context.saved_scalars() : take_scratch(context, queue);
    const AttentionOperands<T> op = operands(context, qkv);
    project(context, queue, 0, context.input().data(), {qkv, op.batch * length, 3 * width});
    if (op.dropout.kept != nullptr) {
      Masking<typename Context::Device, T>::draw(queue, op.dropout, context.random());
    }
    Kernel<Context>::forward(queue, op);
    project(context, queue, 2, op.y, as_matrix(context.output(), width));
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void backward(const Context& context) {
    auto queue = context.queue();
    AttentionOperands<T> op = operands(context, context.saved_scalars());
    const Index rows = op.batch * length;
    T* dx = context.input_gradient().data();
    // If nothing before the output projection needs a gradient, the pass stops after that.
    const bool needs_earlier = dx != nullptr || context.gradient(0).data() != nullptr ||
                               context.gradient(1).data() != nullptr;
    op.dqkv = take_scratch(context, queue);
    T* dheads = needs_earlier ? op.dqkv + 3 * rows * width : nullptr;
    op.dy = dheads;
    project_backward(context, queue, 2, op.y, as_matrix(context.output_gradient(), width), dheads);
    if (!needs_earlier) return;
    Kernel<Context>::backward(queue, op);
    project_backward(context, queue, 0, context.input().data(), {op.dqkv, rows, 3 * width}, dx);
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static std::size_t workspace(const Context& context) {
    auto queue = context.queue();
    take_scratch(context, queue);
    return (std::max)(MatrixKernels<typename Context::Device, T>::workspace(queue),
                      Kernel<Context>::workspace(queue, sizes<T>(context), context.training()));
  }

 private:
  // Takes scratch memory for the queries, keys and values followed by the heads' outputs, or for
  // the gradients of those.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static T* take_scratch(const Context& context, auto& queue) {
    return queue.workspace.template take<T>(4 * context.batch_size() * In::size);
  }

  // Computes y = x w + bias, where the weight is parameter `first` and the bias is the next. So
  // `first` is 0 for the input projection and 2 for the output projection.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void project(const Context& context, auto queue, std::size_t first, const T* x,
                      const Matrix<T>& y) {
    gemm_prepacked(queue, Matrix<const T>{x, y.rows, width},
                   as_matrix(context.parameter(first), y.columns), context.packed(first), y,
                   {.bias = context.parameter(first + 1).data()});
  }

  // This is the backward pass of `project`. It writes dx unless that is null, and adds to the
  // gradients of the weight and the bias.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void project_backward(const Context& context, auto queue, std::size_t first, const T* x,
                               const Matrix<const T>& dy, T* dx) {
    gemm(queue, dy, as_matrix(context.parameter(first), dy.columns).transposed(),
         Matrix<T>{dx, dx != nullptr ? dy.rows : 0, width});
    gemm(queue, Matrix<const T>{x, dy.rows, width}.transposed(), dy,
         as_matrix(context.gradient(first), dy.columns), {.accumulate = true});
    T* dbias = context.gradient(first + 1).data();
    if (dbias != nullptr) add_rows(queue, dy, dbias);
  }

  // Returns the kernel's operands without any pointers, which is enough to size its workspace.
  template <concepts::Scalar T>
  static AttentionOperands<T> sizes(const auto& context) {
    return {.batch = context.batch_size(),
            .length = length,
            .heads = Heads,
            .depth = width / Heads,
            .causal = Settings::causal};
  }

  // Returns the kernel's operands, where `qkv` is the start of the memory that `traits` describes.
  template <concepts::Scalar T>
  static AttentionOperands<T> operands(const auto& context, T* qkv) {
    AttentionOperands<T> op = sizes<T>(context);
    op.qkv = qkv;
    op.y = qkv + 3 * op.batch * In::size;
    if constexpr (Padded) {
      op.padding = reinterpret_cast<const std::uint8_t*>(context.template input<1>().data());
    }
    const double rate = Settings::drops && context.training() ? context.dropout_rate() : 0;
    if (rate > 0) {
      op.dropout = mask_at_rate<T>(rate, op.batch, attention_weights,
                                   reinterpret_cast<std::uint8_t*>(op.y + op.batch * In::size));
    }
    return op;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Applies self-attention to an input of (length, width). After an input projection, each head
/// computes softmax(q k^T / sqrt(width / Heads)) v, and an output projection combines the heads.
/// The options are `Causal`, `NoBias`, and `DropoutRate`, which applies to the attention weights.
///
/// An optional second input, `Of<std::uint8_t, Shape<length>>`, is a mask that is nonzero at the
/// padding. No position attends to padding, and the heads give zeros for a position that is left
/// with nothing to attend to.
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
           LAMINA_NEEDS(Inputs::sequence, "MultiheadAttention needs an input of (length, width)") &&
           LAMINA_NEEDS(Inputs::divisible,
                        "MultiheadAttention needs a number of heads that divides the width") &&
           LAMINA_NEEDS(Inputs::mask_fits,
                        "MultiheadAttention takes no other input but a padding mask, "
                        "Of<std::uint8_t, Shape<length>>");
  }

  template <concepts::StaticShape In, detail::Field... Padded>
  using Bound = detail::BoundAttention<In, Heads, sizeof...(Padded) == 1, Settings>;
};

}  // namespace lamina
