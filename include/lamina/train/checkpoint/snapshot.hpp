// A model and its optimiser in a checkpoint. Every name here is part of the file format.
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

// Calls visit(entry, where its values are on the device, name) for each tensor of optimiser state.
template <concepts::Model M, concepts::Optimizer O>
void for_each_moment(OptimizerRunner<M, O>& descent, const auto& visit) {
  for (const TensorInfo& entry : Access::entries(descent.model())) {
    for (Index i = 0; entry.trained() && i < std::ssize(O::state); ++i) {
      visit(entry, descent.state(i) + entry.offset / sizeof(typename M::Scalar),
            text(record_prefix, "optimizer/", entry.name, '/', O::state[to_size(i)]));
    }
  }
}

// The counts, and what else is neither a tensor nor a setting.
template <concepts::Model M, concepts::Optimizer O>
void counted_fields(OptimizerRunner<M, O>& descent, const auto& keep) {
  using D = typename M::Device;
  auto& state = Access::state(descent.model());
  std::int64_t passes = 0;
  transfer<Cpu, D>(&passes, state.buffers.data(), sizeof(passes));
  keep("passes", passes);
  transfer<D, Cpu>(state.buffers.data(), &passes, sizeof(passes));

  Index updates = descent.updates();
  std::vector<ParameterGroups::Counts> counts = descent.counts();
  keep("updates", updates);
  const std::vector<TensorInfo>& entries = Access::entries(descent.model());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].trained()) continue;
    keep("missed " + entries[i].name, counts[i].missed);
    keep("state since " + entries[i].name, counts[i].state_since);
  }
  descent.set_counts(updates, std::move(counts));
}

// A checkpoint may lack the notes of "state since". State that is not all zeros has been used.
template <concepts::Model M, concepts::Optimizer O>
void infer_used_state(OptimizerRunner<M, O>& descent, const std::vector<NamedTensor>& tensors) {
  using T = typename M::Scalar;
  std::vector<ParameterGroups::Counts>& counts = descent.counts();
  for_each_moment(descent, [&](const TensorInfo& entry, T*, const std::string& name) {
    Index& since = counts[to_size(&entry - Access::entries(descent.model()).data())].state_since;
    if (since > 0) return;
    const T* values = tensor_for(entry, name, tensors).values.template as<T>();
    if (std::any_of(values, values + entry.size(), [](T value) { return value != 0; })) since = 1;
  });
}

// Throws if a parameter is not finite.
template <concepts::Model M, concepts::Optimizer O>
void save_descent(const RecordWriter& keep, OptimizerRunner<M, O>& descent) {
  using T = typename M::Scalar;
  std::vector<NamedTensor>& tensors = keep.record.tensors;
  const std::vector<TensorInfo>& entries = Access::entries(descent.model());
  tensors = weights_of(descent.model());
  store_names(Access::names(descent.model()), keep.record.notes);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const T* values = tensors[i].values.template as<T>();
    const auto bad = [&](T value) {
      return entries[i].trained() ? !std::isfinite(value) : std::isnan(value);
    };
    if (entries[i].type == dtype_of<T> && std::any_of(values, values + entries[i].size(), bad)) {
      fail(entries[i].name, " is not finite after step ", descent.updates(),
           ", so no checkpoint was saved");
    }
  }
  for_each_moment(descent, [&](const TensorInfo& entry, const T* values, std::string name) {
    NamedTensor& tensor = tensors.emplace_back(std::move(tensors_for({&entry, 1})[0]));
    tensor.name = std::move(name);
    Storage<Cpu> stored{entry.bytes()};
    transfer<Cpu, typename M::Device>(stored.data(), values, stored.bytes());
    reorder(entry, stored.data(), tensor.values.data(), Direction::to_file);
  });
  OpGraph graph = Access::plans(descent.model()).graph;
  adjustable_fields(descent, graph, keep);
  counted_fields(descent, keep);
}

// Throws, before it changes anything, if a tensor does not fit.
template <concepts::Model M, concepts::Optimizer O>
void restore_descent(const RecordReader& keep, OptimizerRunner<M, O>& descent) {
  using T = typename M::Scalar;
  const std::vector<NamedTensor>& tensors = keep.record.tensors;
  for (const NamedTensor& tensor : tensors) {
    const std::vector<TensorInfo>& entries = Access::entries(descent.model());
    const auto same = [&](const TensorInfo& entry) { return entry.name == tensor.name; };
    if (!tensor.name.starts_with(record_prefix) &&
        std::none_of(entries.begin(), entries.end(), same)) {
      fail("it has a tensor ", tensor.name, ", which this network lacks");
    }
  }
  for (const TensorInfo& entry : Access::entries(descent.model()))
    tensor_for(entry, entry.name, tensors);
  for_each_moment(descent, [&](const TensorInfo& entry, T*, const std::string& name) {
    tensor_for(entry, name, tensors);
  });
  DataNames& names = Access::names(descent.model());
  names = with_stored_names(names, keep.record.notes, "");

  set_weights(descent.model(), tensors);
  for_each_moment(descent, [&](const TensorInfo& entry, T* values, const std::string& name) {
    Storage<Cpu> stored{entry.bytes()};
    reorder(entry, tensor_for(entry, name, tensors).values.data(), stored.data(),
            Direction::to_memory);
    transfer<typename M::Device, Cpu>(values, stored.data(), stored.bytes());
  });
  OpGraph graph = Access::plans(descent.model()).graph;
  adjustable_fields(descent, graph, keep);
  Access::revise(descent.model(), std::move(graph));
  counted_fields(descent, keep);
  infer_used_state(descent, tensors);
}

}  // namespace lamina::inline LAMINA_ISA::detail
