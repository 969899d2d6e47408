// This file keeps whatever is in the padding of a model's input out of the model's results. The
// danger is a NaN, an infinity, or a value whose square overflows (such as -3.4e38), which the
// layers would turn into one of those.
//
// It is not enough that an LSTM or attention ignores the padded time steps. The layers before it,
// and any residual path around it, still multiply the padding by a gradient of zero, and zero times
// NaN is NaN. So the planner finds the padded inputs with `find_padded_axes`, and starts the pass
// with `clear_padding`, which copies such an input with zeros in place of the dangerous elements.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/plan/op_graph.hpp"
#include "lamina/plan/time_axis.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A PaddedAxis says where the time steps of a value are, and which lengths or mask describe them.
struct PaddedAxis {
  std::size_t value = 0;
  // The value has `length` time steps, which are `stride` elements apart.
  SymInt length{};
  SymInt stride{};
  // This is the value that holds the lengths or the mask.
  std::size_t padding = 0;
  // This is the instance of `clear_padding` that suits the element type of `padding`.
  OpFunction clear = nullptr;
  // The padding can be cleared once the planner has reached this value.
  std::size_t ready = 0;
};

// Follows a value back through any Identity layers, and returns the value that they pass on.
inline std::size_t skip_identities(const OpGraph& graph, std::size_t value) {
  while (value >= graph.inputs.size()) {
    const OpNode& node = graph.producer_of(value);
    if (node.layer->traits.kind != Kind::identity) break;
    value = node.sources[0];
  }
  return value;
}

// Returns how many elements apart the time steps of a node's output are in its input number `i`, or
// 0 if that input has no such steps.
LAMINA_LAZY SymInt stride_in_source(const OpGraph& graph, const PaddedAxis& after, std::size_t i) {
  const OpNode& node = graph.producer_of(after.value);
  const Traits& traits = node.layer->traits;
  if (node.mixes_samples != nullptr) return 0;
  if (node.is_function())
    return graph.traced->stride_in_operand(after.value, i, after.length, after.stride);
  if (traits.kind == Kind::identity || traits.kind == Kind::view) return after.stride;
  const ValueType& from = graph.type_of(node.sources[i]);
  // Traced code may have merged the time axis with the batch, so that each row has one step.
  const SymInt rows_apart = exact_quotient(after.stride, node.type.size);
  if (node.type.rows != SymInt::batch() && rows_apart != 0) return rows_apart * from.size;
  for (int axis = 0; axis < std::ssize(from.shape); ++axis) {
    const int place = place_after(traits, from.shape.size(), node.type.shape.size(), axis);
    if (place == no_axis || from.extent(to_size(axis)) != after.length) continue;
    if (node.type.extent(to_size(place)) == after.length &&
        node.type.stride(to_size(place)) == after.stride) {
      return from.stride(to_size(axis));
    }
  }
  return 0;
}

// Returns whether traced code computes a value from the model's inputs, without any layer.
LAMINA_LAZY bool needs_no_layer(const OpGraph& graph, std::size_t result) {
  auto needed = vector_of<std::size_t>(result + 1);
  needed[result] = 1;
  for (std::size_t value = result + 1; value-- > graph.inputs.size();) {
    if (needed[value] == 0) continue;
    const OpNode& node = graph.producer_of(value);
    if (!node.is_function() && node.layer->traits.kind != Kind::identity) return false;
    for (const std::size_t source : node.sources) needed[source] = 1;
  }
  return true;
}

// Returns the padded axes of the inputs that hold the model's scalar type. It starts at each layer
// that takes lengths or a mask, and follows that layer's time axis back towards the inputs.
LAMINA_LAZY std::vector<PaddedAxis> find_padded_axes(const OpGraph& graph) {
  std::vector<PaddedAxis> axes;
  const auto add = [&](const PaddedAxis& found) {
    for (const PaddedAxis& old : axes) {
      if (old.value == found.value && old.padding == found.padding && old.length == found.length &&
          old.stride == found.stride) {
        return;
      }
    }
    if (graph.type_of(found.value).type == graph.scalar) axes.push_back(found);
  };
  for (std::size_t value = graph.value_count(); value-- > graph.inputs.size();) {
    const OpNode& node = graph.producer_of(value);
    if (node.layer->clear_padding != nullptr) {
      const std::size_t padded = node.sources[node.sources.size() - 2];
      const ValueType& sequence = graph.type_of(padded);
      add({padded, sequence.extent(0), sequence.stride(0),
           skip_identities(graph, node.sources.back()), node.layer->clear_padding});
    }
    // The list grows during this loop, but only by the axes of earlier values.
    const std::size_t known = axes.size();
    for (std::size_t i = 0; i < known; ++i) {
      for (std::size_t j = 0; axes[i].value == value && j < node.sources.size(); ++j) {
        PaddedAxis before = axes[i];
        before.value = node.sources[j];
        before.stride = stride_in_source(graph, axes[i], j);
        if (before.stride != 0) add(before);
      }
    }
  }
  std::vector<PaddedAxis> of_inputs;
  for (PaddedAxis& found : axes) {
    if (found.value >= graph.inputs.size()) continue;
    if (graph.type_of(found.padding).rows != SymInt::batch()) continue;
    // Such a mask is computed before any layer reads the input, wherever `forward` mentions it.
    found.ready = needs_no_layer(graph, found.padding) ? graph.inputs.size() - 1 : found.padding;
    of_inputs.push_back(found);
  }
  return of_inputs;
}

// This kernel copies one element from `x` to `y`, or writes zero if the element is padding and its
// square is not finite. `PaddingElement` is a byte for a mask, and a 64-bit integer for lengths.
template <concepts::Scalar T, concepts::Element PaddingElement>
struct ClearPadding {
  const T* x;
  const PaddingElement* padding;
  T* y;
  // This is the shape of one sample, split at its time axis.
  AxisSlices time;

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    y[i] = std::isfinite(x[i] * x[i]) || !is_padding(i / time.inner) ? x[i] : T(0);
  }

  // A row is the `time.inner` consecutive elements of one time step, counted through the batch.
  LAMINA_HOST_DEVICE bool is_padding(Index row) const {
    const Index sample = row / (time.outer * time.length);
    const Index step = row % time.length;
    if constexpr (sizeof(PaddingElement) == 1) {
      return padding[sample * time.length + step] != 0;
    } else {
      return step >= padding[sample];
    }
  }
};

// This is the operation that copies an input. Its second input is the lengths or the mask, and its
// `extents` are the size of one sample, and the length and the stride of its time axis.
template <concepts::Device D, concepts::Scalar T, concepts::Element PaddingElement>
void clear_padding(const Call& call) {
  const Context<D, T, Shape<>, Shape<>, Of<PaddingElement, Shape<>>> context{call};
  const auto number = [&](std::size_t i) { return call.bindings.extents[i].at(call.pass.sizes()); };
  const AxisSlices time{number(0) / (number(1) * number(2)), number(1), number(2)};
  for_each_position(
      context.queue(), context.batch_size() * time.outer * time.length * time.inner,
      ClearPadding<T, PaddingElement>{context.input().data(), context.template input<1>().data(),
                                      context.output().data(), time});
}

}  // namespace lamina::inline LAMINA_ISA::detail
