// Connects the extents of a batch's raw tensors with the symbolic sizes of a graph.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/data/raw_batch.hpp"
#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Works out the sizes of one graph's values for batch after batch. It allocates only for the first.
class BatchShapes {
 public:
  // Returns the extents of `rows` rows of these inputs, which are valid until the next call.
  LAMINA_LAZY LAMINA_NOINLINE InputExtents extents_of(const OpGraph& graph, RawTensors inputs,
                                                      Index rows) {
    lengths_.clear();
    for (std::size_t i = 0; graph.symbols != nullptr && i < inputs.size(); ++i) {
      for (std::size_t axis = 0; axis < inputs[i].rank; ++axis) {
        if (graph.inputs[i].shape[axis] == dynamic) push_back(lengths_, inputs[i].extents[axis]);
      }
    }
    return InputExtents{rows, lengths_};
  }

  // Returns the layout of some of the graph's values, which is valid until the next call. Throws if
  // the extents break a guard.
  LAMINA_LAZY LAMINA_NOINLINE std::vector<RawTensor>& layout_of(
      const OpGraph& graph, const std::vector<std::size_t>& values, const InputExtents& extents) {
    if (graph.symbols != nullptr) graph.symbols->resolve(extents, symbols_, /*check=*/true);
    if (layout_.size() != values.size()) layout_ = vector_of<RawTensor>(values.size());
    const Sizes sizes{extents.samples, symbols_.data()};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const ValueType& type = graph.type_of(values[i]);
      RawTensor& tensor = layout_[i];
      // An empty batch skips the guards, so its extents could come out negative.
      tensor.row_size = (std::max)(Index{0}, type.size.at(sizes));
      tensor.rows = extents.samples;
      tensor.type = type.type;
      tensor.rank = (std::min)(type.shape.size(), max_sample_rank);
      for (std::size_t axis = 0; axis < tensor.rank; ++axis) {
        tensor.extents[axis] = (std::max)(Index{0}, type.extent(axis).at(sizes));
      }
    }
    return layout_;
  }

 private:
  std::vector<Index> lengths_;
  std::vector<Index> symbols_;
  std::vector<RawTensor> layout_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
