// Saves a model and its optimiser's state in a checkpoint's record, and restores them. Every key
// here is part of the file format.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/io/weights/named_tensors.hpp"
#include "lamina/io/weights/stored_names.hpp"
#include "lamina/train/checkpoint/settings.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Calls visit(entry, values, name) for each tensor of the optimiser's state, such as a parameter's
// "exp_avg". `entry` describes the parameter, and `values` is on the device.
template <concepts::Device D, concepts::Scalar T>
void for_each_state_tensor(OptimizerRunner<D, T>& optimizer, const auto& visit) {
  const auto names = optimizer.state_names();
  for (const TensorInfo* entry : in_order_of_use(optimizer.model().entries())) {
    for (Index i = 0; entry->trained() && i < std::ssize(names); ++i) {
      visit(*entry, optimizer.state_array(i) + entry->offset / sizeof(T),
            text(record_prefix, "optimizer/", entry->name, '/', names[to_size(i)]));
    }
  }
}

// Saves or restores the counts of passes and updates.
template <concepts::Device D, concepts::Scalar T>
void count_fields(OptimizerRunner<D, T>& optimizer, const auto& keep) {
  Storage<D>& buffers = optimizer.model().state.buffers;
  std::int64_t passes = 0;
  transfer<Cpu, D>(&passes, buffers.data(), sizeof(passes));
  keep("passes", passes);
  transfer<D, Cpu>(buffers.data(), &passes, sizeof(passes));

  Index updates = optimizer.updates();
  ParameterGroups::Counts counts = optimizer.counts();
  keep("updates", updates);
  const std::vector<TensorInfo>& entries = optimizer.model().entries();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].trained()) continue;
    keep("missed " + entries[i].name, counts.missed[i]);
    keep("state since " + entries[i].name, counts.state_since[i]);
  }
  optimizer.set_counts(updates, std::move(counts));
}

// An older checkpoint lacks the notes called "state since". State that is not all zeros must have
// been used, so this marks it as such.
template <concepts::Device D, concepts::Scalar T>
void infer_used_state(OptimizerRunner<D, T>& optimizer, const std::vector<NamedTensor>& tensors) {
  ParameterGroups::Counts& counts = optimizer.counts();
  for_each_state_tensor(optimizer, [&](const TensorInfo& entry, T*, const std::string& name) {
    Index& since = counts.state_since[to_size(&entry - optimizer.model().entries().data())];
    if (since > 0) return;
    const T* values = tensor_for(entry, name, tensors).values.template as<T>();
    if (std::any_of(values, values + entry.size(), [](T value) { return value != 0; })) since = 1;
  });
}

// Throws if a parameter is not finite, or a buffer is NaN.
template <concepts::Device D, concepts::Scalar T>
void save_snapshot(const RecordWriter& keep, OptimizerRunner<D, T>& optimizer,
                   const PartFields& fields) {
  const ModelCore<D, T>& model = optimizer.model();
  std::vector<NamedTensor>& tensors = keep.record.tensors;
  tensors = weights_of(model);
  store_names(model.names, keep.record.notes);
  for (const TensorInfo& entry : model.entries()) {
    const T* values = tensors[entry.stream].values.template as<T>();
    const auto bad = [&](T value) {
      return entry.trained() ? !std::isfinite(value) : std::isnan(value);
    };
    if (entry.type == dtype_of<T> && std::any_of(values, values + entry.size(), bad)) {
      fail(entry.name, " is not finite after step ", optimizer.updates(),
           ", so no checkpoint was saved");
    }
  }
  for_each_state_tensor(optimizer, [&](const TensorInfo& entry, const T* values, std::string name) {
    NamedTensor& tensor = tensors.emplace_back(tensor_like(entry));
    tensor.name = std::move(name);
    Storage<Cpu> stored{entry.bytes()};
    transfer<Cpu, D>(stored.data(), values, stored.bytes());
    reorder(entry, stored.data(), tensor.values.data(), Direction::to_file);
  });
  OpGraph graph = model.graph();
  adjustable_fields(optimizer, fields, graph, keep);
  count_fields(optimizer, keep);
}

// Throws, before it changes anything, if a tensor is missing, is extra or does not fit.
template <concepts::Device D, concepts::Scalar T>
void restore_snapshot(const RecordReader& keep, OptimizerRunner<D, T>& optimizer,
                      const PartFields& fields) {
  ModelCore<D, T>& model = optimizer.model();
  const std::vector<NamedTensor>& tensors = keep.record.tensors;
  for (const NamedTensor& tensor : tensors) {
    const auto same = [&](const TensorInfo& entry) { return entry.name == tensor.name; };
    if (!tensor.name.starts_with(record_prefix) &&
        std::none_of(model.entries().begin(), model.entries().end(), same)) {
      fail("it has a tensor ", tensor.name, ", which this network lacks");
    }
  }
  for (const TensorInfo& entry : model.entries()) tensor_for(entry, entry.name, tensors);
  for_each_state_tensor(optimizer, [&](const TensorInfo& entry, T*, const std::string& name) {
    tensor_for(entry, name, tensors);
  });
  model.names = with_stored_names(model.names, keep.record.notes, "");

  set_weights(model, tensors);
  for_each_state_tensor(optimizer,
                        [&](const TensorInfo& entry, T* values, const std::string& name) {
                          Storage<Cpu> stored{entry.bytes()};
                          reorder(entry, tensor_for(entry, name, tensors).values.data(),
                                  stored.data(), Direction::to_memory);
                          transfer<D, Cpu>(values, stored.data(), stored.bytes());
                        });
  OpGraph graph = model.graph();
  adjustable_fields(optimizer, fields, graph, keep);
  model.revise(std::move(graph));
  count_fields(optimizer, keep);
  infer_used_state(optimizer, tensors);
}

}  // namespace lamina::inline LAMINA_ISA::detail
