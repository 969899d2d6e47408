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

/// Lets each position attend only to itself and to those before it.
struct Causal : detail::Option<detail::OptionKind::causal, true> {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class F, Index Length>
concept PaddingMask = is_typed<F> && sizeof(typename F::Element) == 1 &&
                      std::same_as<typename F::Shape, Shape<Length>>;

// What can be wrong with the inputs of a layer that attends.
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

template <concepts::StaticShape In, Index Heads, bool Padded, class Settings>
struct BoundAttention {
  static constexpr Index length = extent_of<In>(0);
  static constexpr Index width = extent_of<In>(1);
  static constexpr Index weights = Heads * length * length;

  using Output = In;

  // Weights are stored transposed, as Linear's are. The first has Xavier's bound.
  static constexpr std::array parameters{
      Parameter{.name = "in_proj_weight",
                .shape = {3 * width, width},
                .fan_in = width,
                .gain = 1.224744871391589,  // sqrt(6 fan_in / (fan_in + fan_out))
                .order = {1, 0}},
      Parameter{.name = "in_proj_bias", .shape = {3 * width}, .role = trained_if(Settings::biased)},
      Parameter{
          .name = "out_proj.weight", .shape = {width, width}, .fan_in = width, .order = {1, 0}},
      Parameter{.name = "out_proj.bias", .shape = {width}, .role = trained_if(Settings::biased)}};

  // It saves the queries, keys and values, the heads' outputs, and a byte for each weight that it
  // may drop.
  static constexpr Traits traits{
      .keeps_output = false,
      .saved_scalars = 4 * In::size + (Settings::drops ? divide_up(weights, sizeof(float)) : 0),
      .dropout = Settings::drops ? Settings::rate : -1,
      .flops = 8 * In::size * width + 4 * In::size * length,
      .padded = Padded};

  template <class Context>
  using Kernel = Attention<typename Context::Device, typename Context::Scalar>;

  template <concepts::Scalar T>
  static Index prepare(const auto& context, T* to) {
    const Index first = prepare_factor(as_matrix(context.parameter(0), 3 * width), to);
    return first +
           prepare_factor(as_matrix(context.parameter(2), width), to != nullptr ? to + first : to);
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void forward(const Context& context) {
    auto queue = context.queue();
    T* qkv = context.training() ? context.saved_scalars() : take(context, queue);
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
    const bool further = dx != nullptr || context.gradient(0).data() != nullptr ||
                         context.gradient(1).data() != nullptr;
    op.dqkv = take(context, queue);
    T* dheads = further ? op.dqkv + 3 * rows * width : nullptr;
    op.dy = dheads;
    unproject(context, queue, 2, op.y, as_matrix(context.output_gradient(), width), dheads);
    if (!further) return;
    Kernel<Context>::backward(queue, op);
    unproject(context, queue, 0, context.input().data(), {op.dqkv, rows, 3 * width}, dx);
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static std::size_t workspace(const Context& context) {
    auto queue = context.queue();
    take(context, queue);
    return (std::max)(MatrixKernels<typename Context::Device, T>::workspace(queue),
                      Kernel<Context>::workspace(queue, sizes<T>(context), context.training()));
  }

 private:
  // Room for the queries, keys and values and then the heads' outputs, or for their gradients.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static T* take(const Context& context, auto& queue) {
    return queue.workspace.template take<T>(4 * context.batch_size() * In::size);
  }

  // y = x w + bias, with the parameters from `first`.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void project(const Context& context, auto queue, std::size_t first, const T* x,
                      const Matrix<T>& y) {
    const T* prepared = context.prepared();
    if constexpr (std::same_as<typename Context::Device, Cpu>) {
      if (prepared != nullptr && first > 0) {
        prepared += prepare_factor<T>({nullptr, width, 3 * width}, nullptr);
      }
    }
    multiply_prepared(queue, Matrix<const T>{x, y.rows, width},
                      as_matrix(context.parameter(first), y.columns), prepared, y,
                      {.bias = context.parameter(first + 1).data()});
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void unproject(const Context& context, auto queue, std::size_t first, const T* x,
                        const Matrix<const T>& dy, T* dx) {
    gemm(queue, dy, as_matrix(context.parameter(first), dy.columns).transposed(),
         Matrix<T>{dx, dx != nullptr ? dy.rows : 0, width});
    gemm(queue, Matrix<const T>{x, dy.rows, width}.transposed(), dy,
         as_matrix(context.gradient(first), dy.columns), {.accumulate = true});
    T* dbias = context.gradient(first + 1).data();
    if (dbias != nullptr) add_rows(queue, dy, dbias);
  }

  template <concepts::Scalar T>
  static AttentionOperands<T> sizes(const auto& context) {
    return {.batch = context.batch_size(),
            .length = length,
            .heads = Heads,
            .depth = width / Heads,
            .causal = Settings::causal};
  }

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
      op.dropout = mask_at_rate<T>(rate, op.batch, weights,
                                   reinterpret_cast<std::uint8_t*>(op.y + op.batch * In::size));
    }
    return op;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Self-attention on (length, width): for each head, softmax(q k^T / sqrt(width / Heads)) v,
/// between an input and an output projection. An optional second input, `Of<std::uint8_t,
/// Shape<length>>`, is not zero at the padding, which nothing attends to. The heads give zeros for
/// a position that has nothing left to attend to. Options: `Causal`, `NoBias`, and `DropoutRate` of
/// the weights.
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
    using Got = detail::AttentionInputs<Heads, In...>;
    return LAMINA_NEEDS(Settings::Given::only({causal, no_bias, dropout}),
                        "MultiheadAttention takes no options but Causal, NoBias and DropoutRate, "
                        "once each") &&
           LAMINA_NEEDS(Settings::rate >= 0 && Settings::rate <= 1,
                        "MultiheadAttention needs a DropoutRate from 0 to 1") &&
           LAMINA_NEEDS(Got::sequence, "MultiheadAttention needs an input of (length, width)") &&
           LAMINA_NEEDS(Got::divisible,
                        "MultiheadAttention needs a number of heads that divides the width") &&
           LAMINA_NEEDS(Got::mask_fits,
                        "MultiheadAttention takes no other input but a padding mask, "
                        "Of<std::uint8_t, Shape<length>>");
  }

  template <concepts::StaticShape In, detail::Field... Padded>
  using Bound = detail::BoundAttention<In, Heads, sizeof...(Padded) == 1, Settings>;
};

}  // namespace lamina
