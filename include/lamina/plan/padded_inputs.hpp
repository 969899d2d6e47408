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

// A PaddedAxis says that one axis of a value is time, and which lengths or mask describe it.
struct PaddedAxis {
  std::size_t value = 0;
  int axis = 0;
  // This is the value that holds the lengths or the mask.
  std::size_t padding = 0;
  // This is the instance of `clear_padding` that suits the element type of `padding`.
  OpFunction clear = nullptr;
  // This is the shape of one sample of the value, split at `axis`.
  AxisSlices slices{};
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

// Returns the padded axes of all the values that hold the model's scalar type. It starts at each
// layer that takes lengths or a mask, and follows that layer's time axis back towards the inputs.
LAMINA_LAZY std::vector<PaddedAxis> find_padded_axes(const OpGraph& graph) {
  std::vector<PaddedAxis> axes;
  const auto add = [&](const PaddedAxis& found) {
    for (const PaddedAxis& old : axes) {
      if (old.value == found.value && old.axis == found.axis && old.padding == found.padding)
        return;
    }
    if (graph.type_of(found.value).type == graph.scalar) axes.push_back(found);
  };
  for (std::size_t value = graph.value_count(); value-- > graph.inputs.size();) {
    const OpNode& node = graph.producer_of(value);
    const LayerInfo& layer = *node.layer;
    if (layer.clear_padding != nullptr) {
      add({node.sources[0], 0, skip_identities(graph, node.sources[1]), layer.clear_padding});
    }
    // The list grows during this loop, but only by the axes of earlier values.
    const std::size_t known = axes.size();
    for (std::size_t i = 0; i < known; ++i) {
      const PaddedAxis after = axes[i];
      // Among traced functions, only the elementwise ones are known to leave an axis in place.
      if (after.value != value || (node.is_function() && layer.traits.layout != Layout::any)) {
        continue;
      }
      for (const std::size_t source : node.sources) {
        const std::span<const Index> shape = graph.type_of(source).shape;
        if (graph.type_of(source).rows != node.type.rows) continue;
        for (int axis = 0; axis < std::ssize(shape); ++axis) {
          if (axis_after(layer.traits, shape, node.type.shape, axis) != after.axis) continue;
          add({source, axis, after.padding, after.clear});
        }
      }
    }
  }
  for (PaddedAxis& found : axes)
    found.slices = split_at_axis(graph.type_of(found.value).shape, found.axis);
  return axes;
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

// This is the operation that copies an input. Its second input is the lengths or the mask.
template <concepts::Device D, concepts::Scalar T, concepts::Element PaddingElement>
void clear_padding(const Call& call) {
  const Context<D, T, Shape<>, Shape<>, Of<PaddingElement, Shape<>>> context{call};
  const AxisSlices time = call.bindings.lines;
  for_each_position(
      context.queue(), context.batch_size() * time.outer * time.length * time.inner,
      ClearPadding<T, PaddingElement>{context.input().data(), context.template input<1>().data(),
                                      context.output().data(), time});
}

}  // namespace lamina::inline LAMINA_ISA::detail
