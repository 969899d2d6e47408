// Defines `save` and `load`, which exchange a model's parameters and buffers with a safetensors
// file. The file has the names and shapes of PyTorch's state_dict.
//
// `load` works in two phases, so that a failure leaves the model as it was. It first reads, matches
// and converts every tensor in host memory, and only then writes to the model. An "entry" is the
// `TensorInfo` that describes one of the model's tensors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/storage.hpp"
#include "lamina/io/safetensors/safetensors_writer.hpp"
#include "lamina/io/weights/fixed_weights.hpp"
#include "lamina/io/weights/load_options.hpp"
#include "lamina/io/weights/match_tensors.hpp"
#include "lamina/io/weights/named_tensors.hpp"
#include "lamina/io/weights/save_options.hpp"
#include "lamina/io/weights/stored_names.hpp"
#include "lamina/io/weights/weight_files.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Writes the file for `save`. The metadata's keys are written in sorted order. No key of the user's
// starts with "lamina_", so the lists of names all go at one point among them.
LAMINA_LAZY void write_weights(const std::filesystem::path& path,
                               const std::vector<NamedTensor>& tensors, const DataNames& names,
                               const SaveOptions& options) {
  check_metadata(path, options);
  SafeTensorsWriter<> writer{path};
  for (const auto& [key, value] : options.metadata) {
    if (key < "lamina_") writer.add_metadata(key, value);
  }
  const auto add_list = [&](const char* key, const std::vector<std::string>& list) {
    if (!list.empty()) writer.add_metadata(key, names_as_json(list));
  };
  add_list(classes_key, names.classes);
  add_list(columns_key, names.columns);
  add_list(label_columns_key, names.label_columns);
  for (const auto& [key, value] : options.metadata) {
    if (key > "lamina_") writer.add_metadata(key, value);
  }
  writer.write(tensors);
}

// Holds the result of the first phase of `load`, ready to be copied into the model.
struct StagedWeights {
  LoadReport report;
  std::vector<MatchedTensor> matched;
  // Element i has the values of `matched[i]`, converted to the type of its entry.
  std::vector<Storage<Cpu>> values;
  DataNames names;
};

// Runs the first phase of `load`. Everything that can be wrong with a file is found here.
LAMINA_LAZY StagedWeights read_weights(const std::filesystem::path& path,
                                       const std::vector<TensorInfo>& entries,
                                       const LoadOptions& options) {
  const WeightFiles<> files{path};
  StagedWeights weights;
  weights.matched = match_tensors(files, entries, options, weights.report);
  for (const auto& [entry, key] : weights.matched) {
    files.file_of(key).read(key, entry->type, weights.values.emplace_back(entry->bytes()).data());
  }
  weights.names = with_stored_names({}, files.metadata(), files.name() + ": ");
  return weights;
}

// Runs the first phase for a fixed-point model, by reading doubles and rounding them to T.
template <FixedPoint T>
StagedWeights read_fixed_weights(const std::filesystem::path& path,
                                 const std::vector<TensorInfo>& entries,
                                 const LoadOptions& options) {
  const std::vector<TensorInfo> reals = as_doubles(entries);
  StagedWeights weights = read_weights(path, reals, options);
  for (std::size_t i = 0; i < weights.matched.size(); ++i) {
    const TensorInfo*& entry = weights.matched[i].entry;
    require_finite(path_text(path), *entry, weights.values[i]);
    weights.values[i] = converted_elements<T, double>(weights.values[i]);
    // Point back at the model's own entry, since `reals` is about to be destroyed.
    entry = &entries[to_size(entry - reals.data())];
  }
  return weights;
}

template <concepts::Model M>
StagedWeights stage_weights(const M& model, const std::filesystem::path& path,
                            const LoadOptions& options) {
  if constexpr (FixedPoint<typename M::Scalar>) {
    return read_fixed_weights<typename M::Scalar>(path, Access::entries(model), options);
  } else {
    return read_weights(path, Access::entries(model), options);
  }
}

// Updates the names of a model's columns and classes once `weights` have been written to it.
LAMINA_LAZY void adopt_stored_names(const OpGraph& graph, const StagedWeights& weights,
                                    DataNames& names) {
  std::vector<bool> loaded(graph.directory.entries.size());
  for (const MatchedTensor& tensor : weights.matched) {
    loaded[to_size(tensor.entry - graph.directory.entries.data())] = true;
  }
  names = names_after_load(graph, loaded, names, weights.names);
}

}  // namespace detail

/// Writes the model's parameters and buffers to a safetensors file, with PyTorch's names and a
/// checksum. The names of the model's columns and classes go in the file's metadata. The write is
/// atomic: whatever happens, `path` holds either its old content or the whole new one. Throws if
/// the file cannot be written, or if the metadata has a reserved key or is not UTF-8.
template <concepts::Model M>
void save(const M& model, const std::filesystem::path& path, const SaveOptions& options = {}) {
  using T = typename M::Scalar;
  std::vector<detail::NamedTensor> tensors = detail::weights_of(detail::Access::core(model));
  if constexpr (detail::FixedPoint<T>) {
    for (detail::NamedTensor& tensor : tensors) {
      tensor.type = detail::dtype_of<detail::ExactReal<T>>;
      tensor.values = detail::converted_elements<detail::ExactReal<T>, T>(tensor.values);
    }
  }
  detail::write_weights(path, tensors, detail::Access::names(model), options);
}

/// Replaces the model's parameters and buffers with those of a safetensors file from Lamina or
/// PyTorch, or of the shards that a `model.safetensors.index.json` lists. F16, BF16, F32 and F64
/// are converted to the model's scalar type. The model takes the file's column names if its first
/// layer is loaded, and the file's class names if its last layer is.
///
/// Throws, and leaves the model as it was, if a file is damaged, if a name, shape or type differs
/// in a way that the options do not allow, if two names are renamed to one, if a value overflows,
/// or if nothing would be loaded. A model of `Fixed` rounds and saturates the values, and throws
/// for a value that is not finite.
template <concepts::Model M>
LoadReport load(M& model, const std::filesystem::path& path, const LoadOptions& options = {}) {
  static_assert(!std::is_const_v<M>, "load needs a model that is not const");
  detail::StagedWeights weights = detail::stage_weights(model, path, options);
  if constexpr (!std::is_const_v<M>) {
    for (std::size_t i = 0; i < weights.matched.size(); ++i) {
      detail::Access::state(model).write(*weights.matched[i].entry, weights.values[i].data());
    }
    detail::adopt_stored_names(detail::Access::plans(model).graph, weights,
                               detail::Access::names(model));
  }
  return std::move(weights.report);
}

}  // namespace lamina::inline LAMINA_ISA
