// Implements `MultiheadAttention`. This file does the input and output projections, which are
// GEMMs, and the backend's `Attention` kernel (backend/attention.hpp) does the attention between
// them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tuple>

#include "lamina/backend/attention_kernels.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `In` is (length, width). `Rest` has the memory if there is one, and then any padding mask.
template <Index Heads, class Settings, concepts::Shape In, Field... Rest>
struct BoundAttention {
  static constexpr bool has_memory = (concepts::Shape<Rest> || ...);
  static constexpr bool has_mask = (is_typed<Rest> || ...);
  // The keys and values are computed from this input.
  static constexpr std::size_t source = has_memory ? 1 : 0;
  using Source = std::tuple_element_t<source, std::tuple<In, Rest...>>;
  static constexpr Index width = extent_of<In>(1);

  using Output = In;
  using MaskLayer = Dropout<>;
  // One sample has this many attention weights, which are the outputs of the softmax.
  using MaskShape =
      Shape<In::is_dynamic || Source::is_dynamic ? dynamic
                                                 : Heads * extent_of<In>(0) * extent_of<Source>(0)>;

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

  // The forward pass saves the queries, keys and values, then the heads' outputs, and then the
  // statistics of the softmax.
  template <class Size>
  static constexpr Size saved_for(Size queries, Size keys) {
    return (queries + keys) * (2 * width) + queries * (attention_statistics * Heads);
  }
  template <class Size>
  static constexpr Size flops_for(Size queries, Size keys) {
    return ((queries + keys) * width + queries * keys) * (4 * width);
  }

  static constexpr Traits traits{
      .keeps_output = false,
      .saved_scalars = saved_for(static_size<In> / width, static_size<Source> / width),
      .dropout = Settings::drops ? Settings::rate : -1,
      .flops = flops_for(static_size<In> / width, static_size<Source> / width),
      .padded = has_mask,
      .definition = {
          .computes = Settings::causal ? Computes::causal_attention : Computes::attention,
          .number = Heads}};

  static void sizes(LayerSizes& layer) {
    const SymInt keys = layer.input(source, 0);
    if (has_mask) layer.require_equal(keys, layer.input(source + 1, 0));
    layer.saved_scalars = saved_for(layer.input(0, 0), keys);
    layer.flops = flops_for(layer.input(0, 0), keys);
  }

  template <class Context>
  using Kernel = Attention<typename Context::Device, typename Context::Scalar>;

  // A Predictor packs the projections' weights, except one that is multiplied in two parts.
  static constexpr ParameterUse parameter_use(std::size_t parameter) {
    const bool whole = parameter == 2 || (parameter == 0 && !has_memory);
    return whole ? ParameterUse::transposed_factor : ParameterUse::plain;
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void forward(const Context& context) {
    auto queue = context.queue();
    T* qkv = context.training() ? context.saved_scalars() : take_scratch(context, queue);
    const AttentionOperands<T> op = operands(context, qkv);
    const Index rows = op.batch * op.queries;
    project(context, queue, 0, rows, context.input().data(), qkv);
    if constexpr (has_memory) {
      project(context, queue, 1, op.batch * op.keys, context.template input<1>().data(),
              qkv + rows * width);
    }
    Kernel<Context>::forward(queue, op);
    project<Context, T>(context, queue, source + 1, rows, op.y, context.output().data());
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void backward(const Context& context) {
    auto queue = context.queue();
    const T* qkv = context.saved_scalars();
    AttentionOperands<T> op = operands(context, context.saved_scalars());
    const Index rows = op.batch * op.queries;
    T* dx = context.input_gradient().data();
    T* dsource = context.template input_gradient<source>().data();
    // If nothing before the output projection needs a gradient, the pass stops after that.
    const bool needs_earlier = dx != nullptr || dsource != nullptr ||
                               context.gradient(0).data() != nullptr ||
                               context.gradient(1).data() != nullptr;
    T* dqkv = take_scratch(context, queue);
    T* dheads = needs_earlier ? dqkv + (op.y - qkv) : nullptr;
    project_backward<Context, T>(context, queue, source + 1, rows, op.y,
                                 context.output_gradient().data(), dheads);
    if (!needs_earlier) return;
    op.dy = dheads;
    for (AttentionInput<T>* each : {&op.q, &op.k, &op.v})
      each->gradient = dqkv + (each->data - qkv);
    Kernel<Context>::backward(queue, op);
    project_backward<Context, T>(context, queue, 0, rows, context.input().data(), dqkv, dx);
    if constexpr (has_memory) {
      project_backward<Context, T>(context, queue, 1, op.batch * op.keys,
                                   context.template input<1>().data(), op.k.gradient, dsource);
    }
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static std::size_t workspace(const Context& context) {
    auto queue = context.queue();
    take_scratch(context, queue);
    return (std::max)(MatrixKernels<typename Context::Device, T>::workspace(queue),
                      Kernel<Context>::workspace(queue, extents<T>(context), context.training()));
  }

 private:
  // A Projection is some columns of parameter number `weight`, and of the bias that follows it.
  struct Projection {
    std::size_t weight;
    Index first;
    Index columns;

    template <concepts::ViewElement E>
    E* vector(E* data) const {
      return data != nullptr ? data + first : data;
    }
    template <concepts::ViewElement E>
    Matrix<E> matrix(E* data) const {
      return {vector(data), width, columns, weight == 0 ? 3 * width : width};
    }
  };

  // The first `source + 1` projections read the inputs, and the last one makes the output.
  static constexpr auto projections = [] {
    if constexpr (has_memory) {
      return std::array<Projection, 3>{{{0, 0, width}, {0, width, 2 * width}, {2, 0, width}}};
    } else {
      return std::array<Projection, 2>{{{0, 0, 3 * width}, {2, 0, width}}};
    }
  }();

  // Takes scratch memory for what the forward pass saves, or for the gradients of that.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static T* take_scratch(const Context& context, auto& queue) {
    const AttentionOperands<T> op = extents<T>(context);
    return queue.workspace.template take<T>(op.batch * saved_for(op.queries, op.keys));
  }

  // Computes y = x w + bias for one of the projections.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void project(const Context& context, auto queue, std::size_t which, Index rows, const T* x,
                      T* y) {
    const Projection& part = projections[which];
    gemm_prepacked(queue, Matrix<const T>{x, rows, width},
                   part.matrix(context.parameter(part.weight).data()), context.packed(part.weight),
                   Matrix<T>{y, rows, part.columns},
                   {.bias = part.vector(context.parameter(part.weight + 1).data())});
  }

  // This is the backward pass of `project`. It writes dx unless that is null, and adds to the
  // gradients of the weight and the bias.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static void project_backward(const Context& context, auto queue, std::size_t which, Index rows,
                               const T* x, const T* gradient, T* dx) {
    const Projection& part = projections[which];
    const Matrix<const T> dy{gradient, rows, part.columns};
    gemm(queue, dy, part.matrix(context.parameter(part.weight).data()).transposed(),
         Matrix<T>{dx, dx != nullptr ? rows : 0, width});
    if (T* dweight = context.gradient(part.weight).data()) {
      gemm(queue, Matrix<const T>{x, rows, width}.transposed(), dy, part.matrix(dweight),
           {.accumulate = true});
    }
    if (T* dbias = context.gradient(part.weight + 1).data())
      add_rows(queue, dy, dbias + part.first);
  }

  // Returns the kernel's operands without any pointers, which is enough to size its workspace.
  template <concepts::Scalar T>
  static AttentionOperands<T> extents(const auto& context) {
    constexpr Index depth = width / Heads;
    return AttentionOperands<T>{.batch = context.batch_size(),
                                .queries = context.input().extent(1),
                                .keys = context.template input<source>().extent(1),
                                .heads = Heads,
                                .depth = depth,
                                .scale = static_cast<T>(1 / std::sqrt(static_cast<double>(depth))),
                                .causal = Settings::causal};
  }

  // Returns the kernel's operands, where `qkv` is the start of the memory that `saved_for` counts.
  template <concepts::Scalar T>
  static AttentionOperands<T> operands(const auto& context, T* qkv) {
    AttentionOperands<T> op = extents<T>(context);
    const T* keys = qkv + (has_memory ? op.batch * op.queries * width : width);
    op.q = {qkv, projections[0].columns};
    op.k = {keys, projections[source].columns};
    op.v = {keys + width, projections[source].columns};
    op.y = qkv + op.batch * (op.queries + 2 * op.keys) * width;
    if (context.training()) op.statistics = op.y + op.batch * op.queries * width;
    if constexpr (has_mask) {
      const void* flags = context.template input<source + 1>().data();
      op.mask = AttentionMask<T>{.samples = op.batch,
                                 .keys = op.keys,
                                 .flags = static_cast<const std::uint8_t*>(flags),
                                 .flags_hide = true};
    }
    if (Settings::drops && context.training()) {
      op.dropout = mask_at_rate<T>(context.dropout_rate(), op.batch, 0, nullptr);
      op.random = context.random();
    }
    return op;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
