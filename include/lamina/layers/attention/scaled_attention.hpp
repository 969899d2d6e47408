// Implements the node of `scaled_dot_product_attention`, which runs like a layer without weights.
// All its extents are run-time values, so a program compiles it once for each kind of mask.
// trace/graph/attention.hpp adds it to a graph.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/attention_kernels.hpp"
#include "lamina/layers/context.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A sample of the queries, keys, values or output is (length, heads, width), and a sample of a mask
// is (heads, queries, keys).
using ThreeAxes = Shape<dynamic, dynamic, dynamic>;

// The inputs are q, k, v and any `Mask`, which holds either bytes or the model's scalar.
template <Field... Mask>
struct BoundScaledAttention {
  using Output = ThreeAxes;

  static constexpr Traits traits{.keeps_output = false,
                                 .definition = {.computes = Computes::scaled_attention}};

  // The function has made the inputs agree. A Generator's keys outnumber its queries.
  static void sizes(LayerSizes& layer) {
    layer.output[2] = layer.input(2, 2);
    layer.saved_scalars = layer.input(0, 0) * layer.input(0, 1) * attention_statistics;
    layer.flops = layer.input(0, 0) * layer.input(0, 1) * layer.input(1, 0) *
                  (layer.input(1, 2) + layer.input(2, 2)) * 2;
  }

  template <class Context>
  using Kernel = Attention<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), operands(context));
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), operands(context));
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), operands(context), context.training());
  }

 private:
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  LAMINA_ONE_COPY static AttentionOperands<T> operands(const Context& context) {
    const AttentionCall& call = context.attention();
    const auto q = context.input();
    const auto k = context.template input<1>();
    const auto v = context.template input<2>();
    AttentionOperands<T> op{
        .batch = context.batch_size(),
        .queries = q.extent(1),
        .keys = k.extent(1),
        .heads = q.extent(2),
        .key_heads = k.extent(2),
        .depth = q.extent(3),
        .value_depth = v.extent(3),
        .scale = static_cast<T>(call.scale),
        .causal = call.causal,
        .first_position = call.queries_last ? k.extent(1) - q.extent(1) : 0,
        .q = {q.data(), q.extent(2) * q.extent(3), context.input_gradient().data()},
        .k = {k.data(), k.extent(2) * k.extent(3), context.template input_gradient<1>().data()},
        .v = {v.data(), v.extent(2) * v.extent(3), context.template input_gradient<2>().data()},
        .y = context.output().data(),
        .dy = context.output_gradient().data(),
        .statistics = context.saved_scalars()};
    if constexpr (sizeof...(Mask) == 1) {
      const auto mask = context.template input<3>();
      op.mask = AttentionMask<T>{call.shares_mask ? 1 : op.batch, mask.extent(1), mask.extent(2),
                                 mask.extent(3)};
      if constexpr (std::same_as<decltype(mask.data()), const T*>) {
        op.mask.bias = mask.data();
        op.mask.dbias = context.template input_gradient<3>().data();
      } else {
        op.mask.flags = mask.data();
      }
    }
    if (context.training() && context.dropout_rate() > 0) {
      op.dropout = mask_at_rate<T>(context.dropout_rate(), op.batch, 0, nullptr);
      op.random = context.random();
    }
    return op;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
