// Copies a model's tensors between its device and the host. On the host, each tensor is a
// `NamedTensor` with PyTorch's name, shape and element order, which is the form that weight files,
// checkpoints and callbacks use. An "entry" is the `TensorInfo` that describes one parameter or
// buffer of the model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "lamina/io/safetensors/safetensors_writer.hpp"
#include "lamina/model/model_core.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns a tensor with the entry's name, type and shape. Its values are allocated but not filled
// in.
LAMINA_LAZY NamedTensor tensor_like(const TensorInfo& entry) {
  return {.name = text(entry.name),
          .type = entry.type,
          .shape = {entry.shape().begin(), entry.shape().end()},
          .values = Storage<Cpu>{entry.bytes()}};
}

// Returns the `tensor_like` of each entry, at the position that its `stream` gives. So a file's
// order does not depend on the compiler.
LAMINA_LAZY std::vector<NamedTensor> tensors_for(const std::vector<TensorInfo>& entries) {
  std::vector<NamedTensor> tensors(entries.size());
  for (const TensorInfo& entry : entries) tensors[entry.stream] = tensor_like(entry);
  return tensors;
}

// Returns a copy of every parameter and buffer of the model.
template <concepts::Device D, ModelScalar T>
std::vector<NamedTensor> weights_of(const ModelCore<D, T>& model) {
  const std::vector<TensorInfo>& entries = model.entries();
  std::vector<NamedTensor> tensors = tensors_for(entries);
  for (const TensorInfo& entry : entries) {
    model.state.read(entry, tensors[entry.stream].values.data());
  }
  return tensors;
}

// Returns a copy of the gradient of every parameter that is not frozen.
template <concepts::Device D, ModelScalar T>
std::vector<NamedTensor> gradients_of(const ModelCore<D, T>& model) {
  std::vector<NamedTensor> tensors;
  for (const TensorInfo& entry : model.entries()) {
    if (!entry.trained() || entry.frozen) continue;
    tensors.push_back(tensor_like(entry));
    model.state.read_gradient(entry, tensors.back().values.data());
  }
  return tensors;
}

// Returns the tensor that is called `name`. Throws if there is none, or if it does not have the
// entry's shape and type. The error does not name the file, so the caller adds that.
LAMINA_LAZY const NamedTensor& tensor_for(const TensorInfo& entry, std::string_view name,
                                          const std::vector<NamedTensor>& tensors) {
  const auto tensor = std::find_if(tensors.begin(), tensors.end(),
                                   [&](const NamedTensor& one) { return one.name == name; });
  if (tensor == tensors.end()) fail("it has no tensor ", name);
  const std::span<const Index> shape = entry.shape();
  if (!std::equal(shape.begin(), shape.end(), tensor->shape.begin(), tensor->shape.end()) ||
      tensor->type != entry.type) {
    fail("its ", name, " is ", stored_type(tensor->type).name, " of ", tensor->shape,
         ", but this network's is ", stored_type(entry.type).name, " of ", shape);
  }
  return *tensor;
}

// Overwrites every parameter and buffer of the model with the tensor of the same name.
template <concepts::Device D, ModelScalar T>
void set_weights(ModelCore<D, T>& model, const std::vector<NamedTensor>& tensors) {
  for (const TensorInfo& entry : model.entries()) {
    model.state.write(entry, tensor_for(entry, entry.name, tensors).values.data());
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
