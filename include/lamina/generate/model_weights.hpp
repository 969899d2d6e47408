// Defines `ModelWeights`, through which a `Predictor` or a `Generator` copies the tensors of a
// model.
#pragma once

#include <concepts>
#include <cstddef>
#include <vector>

#include "lamina/io/weights/weight_source.hpp"
#include "lamina/model/model_core.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Throws unless a network that was written again has the same tensors in the same places. A traced
// layer's `forward` may read a variable that has changed since.
LAMINA_LAZY void require_same_directory(const std::vector<TensorInfo>& before,
                                        const std::vector<TensorInfo>& now) {
  bool same = before.size() == now.size();
  for (std::size_t i = 0; same && i < now.size(); ++i) {
    same = before[i].name == now[i].name && before[i].spec.shape == now[i].spec.shape &&
           before[i].spec.order == now[i].spec.order && before[i].spec.role == now[i].spec.role;
  }
  if (!same) fail("Predictor called forward again, and it used other parameters than the model's");
}

class ModelWeights final : public WeightSource {
 public:
  // `graph` is the model's network, perhaps written again for another device. Throws unless it has
  // the model's tensors. The model must not change while this object exists.
  template <concepts::Device D, ModelScalar T>
  ModelWeights(const ModelCore<D, T>& model, const OpGraph& graph) {
    require_same_directory(model.entries(), graph.directory.entries);
    model.state.pending_steps.synchronize();
    parameters_ = on_host(model.state.parameters, downloaded_parameters_);
    buffers_ = on_host(model.state.buffers, downloaded_buffers_);
  }

  void read(const TensorInfo& entry, Range rows, void* values) const override {
    reorder_rows(entry, rows, (entry.trained() ? parameters_ : buffers_) + entry.offset,
                 static_cast<std::byte*>(values), Direction::to_file);
  }

 private:
  // Returns the address of the array on the host, which is in `copy` if it is on another device.
  template <concepts::Device D>
  static const std::byte* on_host(const Storage<D>& array, [[maybe_unused]] Storage<Cpu>& copy) {
    if constexpr (std::same_as<D, Cpu>) {
      return array.data();
    } else {
      copy = Storage<Cpu>{array.bytes()};
      transfer<Cpu, D>(copy.data(), array.data(), array.bytes());
      return copy.data();
    }
  }

  Storage<Cpu> downloaded_parameters_;
  Storage<Cpu> downloaded_buffers_;
  const std::byte* parameters_ = nullptr;
  const std::byte* buffers_ = nullptr;
};

}  // namespace lamina::inline LAMINA_ISA::detail
