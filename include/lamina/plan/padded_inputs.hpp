// Keeps a NaN or an infinity in the padding of a model's input out of its results. So it does a
// value whose square overflows, such as -3.4e38, which the layers would turn into one of those.
//
// A layer that ignores padding is not enough, since the layers before it and round it multiply the
// padding by a gradient of zero. So a pass starts from a copy with zeros for those elements.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/plan/op_graph.hpp"
#include "lamina/plan/time_axis.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// An axis of a value, whose entries are the steps that some lengths or a mask describe.
struct PaddedAxis {
  int axis = 0;
  std::size_t padding = 0;  // the number of the lengths or the mask
  Function clear = nullptr;
};

// The value that an Identity, or a chain of them, passes on.
inline std::size_t origin_of(const OpGraph& graph, std::size_t value) {
  while (value >= graph.inputs.size()) {
    const OpNode& step = graph.nodes[value - graph.inputs.size()];
    if (step.layer->traits.kind != Kind::identity) break;
    value = step.sources[0];
  }
  return value;
}

// Those of each value, found by following the steps back from each layer that takes padding.
inline std::vector<std::vector<PaddedAxis>> find_padded_axes(const OpGraph& graph) {
  std::vector<std::vector<PaddedAxis>> axes(graph.value_count());
  const auto note = [&](std::size_t value, const PaddedAxis& found) {
    for (const PaddedAxis& other : axes[value]) {
      if (other.axis == found.axis && other.padding == found.padding) return;
    }
    if (graph.type_of(value).type == graph.scalar) axes[value].push_back(found);
  };
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const OpNode& step = graph.nodes[i];
    const LayerInfo& layer = *step.layer;
    if (layer.clear_padding != nullptr) {
      note(step.sources[0], {0, origin_of(graph, step.sources[1]), layer.clear_padding});
    }
    for (const PaddedAxis& after : axes[graph.inputs.size() + i]) {
      for (const std::size_t source : step.sources) {
        const std::span<const Index> shape = graph.type_of(source).shape;
        for (int axis = 0; axis < std::ssize(shape); ++axis) {
          if (axis_after(layer.traits, shape, layer.output.shape, axis) != after.axis) continue;
          note(source, {axis, after.padding, after.clear});
        }
      }
    }
  }
  return axes;
}

// `Marker` is the element of the lengths or of the mask.
template <concepts::Scalar T, concepts::Element Marker>
struct ClearPadding {
  const T* x;
  const Marker* padding;
  T* y;
  Lines steps;

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    y[i] = std::isfinite(x[i] * x[i]) || !is_padding(i / steps.inner) ? x[i] : T(0);
  }

  LAMINA_HOST_DEVICE bool is_padding(Index row) const {
    const Index sample = row / (steps.outer * steps.length);
    const Index step = row % steps.length;
    if constexpr (sizeof(Marker) == 1) {
      return padding[sample * steps.length + step] != 0;
    } else {
      return step >= padding[sample];
    }
  }
};

template <concepts::Device D, concepts::Scalar T, concepts::Element Marker>
void clear_padding(const Call& call) {
  const Context<D, T, Shape<>, Shape<>, Of<Marker, Shape<>>> context{call};
  const Lines steps = call.bindings.lines;
  for_each_position(
      context.queue(), context.batch_size() * steps.outer * steps.length * steps.inner,
      ClearPadding<T, Marker>{context.input().data(), context.template input<1>().data(),
                              context.output().data(), steps});
}

}  // namespace lamina::inline LAMINA_ISA::detail
