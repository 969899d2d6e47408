// Runs attention with the backend's kernel, whose memory grows with the length and not its square.
// In traced code it becomes a node like a layer's (layers/attention/scaled_attention.hpp), which
// the planner gives contiguous operands. On tensors the kernel is called at once.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "lamina/layers/attention/scaled_attention.hpp"
#include "lamina/trace/eager.hpp"
#include "lamina/trace/graph/attention.hpp"
#include "lamina/trace/tracer.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// This describes a bound layer whose extents are all dynamic, for a node that a function adds.
template <concepts::Device D, concepts::Scalar T, class Bound, Field... In>
struct DynamicNode {
  using Typed = Context<D, T, typename Bound::Output, In...>;
  static constexpr std::array<std::span<const Index>, sizeof...(In)> shapes{
      ShapeOf<In>::extents...};

  static void forward(const Call& call) { Bound::forward(Typed{call}); }
  static void backward(const Call& call) { Bound::backward(Typed{call}); }
  static std::size_t workspace(const Call& call) { return Bound::workspace(Typed{call}); }

  static constexpr LayerInfo describe(std::string_view name) {
    return LayerInfo{.name = name,
                     .output = {.shape = Bound::Output::extents, .type = dtype_of<T>},
                     .parameters = {},
                     .traits = Bound::traits,
                     .built_in = true,
                     .forward = forward,
                     .backward = backward,
                     .input_shapes = shapes.data(),
                     .size_node = size_node<>,
                     .sizes = Bound::sizes};
  }
};

// With this layer, `grad` draws an attention's dropout mask again.
template <concepts::Device D, concepts::Scalar T>
inline constexpr LayerInfo attention_dropout_info =
    DynamicNode<D, T, BoundDropout<Shape<dynamic>, Real{0}>, Shape<dynamic>>::describe("Dropout");

template <concepts::Device D, concepts::Scalar T, Field... Mask>
constexpr LayerInfo describe_attention() {
  using Node =
      DynamicNode<D, T, BoundScaledAttention<Mask...>, ThreeAxes, ThreeAxes, ThreeAxes, Mask...>;
  LayerInfo info = Node::describe("scaled_dot_product_attention");
  info.traits.keeps_output = !std::same_as<D, Cpu>;
  info.workspace = Node::workspace;
  info.dropout_mask = &attention_dropout_info<D, T>;
  return info;
}

// `Mask` is empty, `ThreeAxes` for a real mask, or `AttentionFlags`.
using AttentionFlags = Of<std::uint8_t, ThreeAxes>;
template <concepts::Device D, concepts::Scalar T, Field... Mask>
inline constexpr LayerInfo attention_info = describe_attention<D, T, Mask...>();

// Adds the node of an attention, and returns its result as (batch, queries, heads, width). `layer`
// is the `attention_info` for its kind of mask.
LAMINA_LAZY Term append_attention(Tracer& tracer, const LayerInfo& layer,
                                  const AttentionTerms& attention, double dropout) {
  const auto& [q, k, v, mask, scale, causal] = attention;
  const std::array sources{q.id, k.id, v.id, mask.id};
  Extents extents = q.extents();
  extents[3] = v.extent(3);
  OpNode& node = tracer.append_kernel(layer, {sources.data(), mask.exists() ? 4U : 3U}, extents);
  node.counts.flops = product(q.extents(), 1, 3) * k.extent(1) * (k.extent(3) + v.extent(3)) * 2;
  node.counts.saved_scalars = product(q.extents(), 1, 3) * attention_statistics;
  node.dropout = dropout > 0 ? dropout : -1;
  node.attention = AttentionCall{
      .scale = scale, .causal = causal, .shares_mask = mask.exists() && mask.extent(0) == 1};
  return tracer.term_at(tracer.writer.graph().value_count() - 1);
}

// Computes an attention of tensors, and returns the memory that holds its result.
template <concepts::Device D, concepts::Scalar T>
Storage<D> attend_now(const AttentionTerms& attention) {
  const auto& [q, k, v, mask, scale, causal] = attention;
  const auto contiguous = [](Term x) {
    if (!x.exists()) return Storage<D>{};
    Storage<D> copy{size_of(storage_of(x.type(), dtype_of<T>)) *
                    to_size(product(x.extents()).constant)};
    evaluate_now<D, T>(x, copy.data(), {});
    return copy;
  };
  const auto size = [](Term x, int axis) { return x.extent(axis).constant; };
  const std::array inputs{contiguous(q), contiguous(k), contiguous(v), contiguous(mask)};
  Storage<D> y{sizeof(T) * to_size(product(q.extents(), 0, 3).constant * size(v, 3))};
  AttentionOperands<T> op{.batch = size(q, 0),
                          .queries = size(q, 1),
                          .keys = size(k, 1),
                          .heads = size(q, 2),
                          .key_heads = size(k, 2),
                          .depth = size(q, 3),
                          .value_depth = size(v, 3),
                          .scale = static_cast<T>(scale),
                          .causal = causal,
                          .q = {inputs[0].template as<T>(), size(q, 2) * size(q, 3)},
                          .k = {inputs[1].template as<T>(), size(k, 2) * size(k, 3)},
                          .v = {inputs[2].template as<T>(), size(v, 2) * size(v, 3)},
                          .y = y.template as<T>()};
  if (mask.exists()) {
    op.mask = AttentionMask<T>{size(mask, 0), size(mask, 1), size(mask, 2), size(mask, 3)};
    if (mask.type() == ElementType::real) {
      op.mask.bias = inputs[3].template as<T>();
    } else {
      op.mask.flags = inputs[3].template as<std::uint8_t>();
    }
  }
  Queue<D> queue = Queue<D>::current();
  Storage<D> scratch{Attention<D, T>::workspace(queue, op, false)};
  queue.workspace = Workspace{scratch.data()};
  const FlushDenormals flush;
  Attention<D, T>::forward(queue, op);
  return y;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
