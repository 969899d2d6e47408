// Saves and loads `DataNames`, the names of the input columns, classes and label columns that a
// model was fitted on. Each list is a JSON array of strings in the metadata of a safetensors file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"
#include "lamina/model/data_names.hpp"
#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the name with each byte that is not UTF-8 spelled out, as in "\xe9". A class may be named
// after a folder, whose name can have any bytes.
LAMINA_LAZY std::string as_valid_utf8(std::string_view name) {
  std::string valid;
  while (!name.empty()) {
    const std::size_t length = utf8_length(name);
    const auto byte = static_cast<unsigned char>(name.front());
    if (length > 0) {
      append(valid, name.substr(0, length));
    } else {
      append(valid, text("\\x", hex_digits[byte / 16], hex_digits[byte % 16]));
    }
    name.remove_prefix((std::max)(length, std::size_t{1}));
  }
  return valid;
}

// These metadata keys are part of the file format, and must not change.
inline constexpr const char* columns_key = "lamina_columns";
inline constexpr const char* classes_key = "lamina_classes";
inline constexpr const char* label_columns_key = "lamina_label_columns";

// Calls `visit(key, list)` for each of the three lists of a `DataNames`.
void for_each_list(auto& names, const auto& visit) {
  visit(columns_key, names.columns);
  visit(classes_key, names.classes);
  visit(label_columns_key, names.label_columns);
}

LAMINA_LAZY std::string names_as_json(const std::vector<std::string>& names) {
  std::string items;
  for (const std::string& name : names) {
    append(items, text(items.empty() ? "" : ",", json_string(as_valid_utf8(name))));
  }
  return text('[', items, ']');
}

LAMINA_LAZY std::vector<std::string> names_from_json(std::string_view json) {
  std::vector<std::string> names;
  JsonReader<> reader{json};
  reader.read_array([&] { names.push_back(reader.read_string()); });
  reader.expect_end();
  return names;
}

// Adds each list that is not empty to the metadata.
LAMINA_LAZY void store_names(const DataNames& names, Metadata& metadata) {
  for_each_list(names, [&](const char* key, const std::vector<std::string>& list) {
    if (!list.empty()) metadata[key] = names_as_json(list);
  });
}

// Returns `names`, with each list replaced by the one in the metadata if there is one. Throws if a
// stored list is not a JSON array of strings.
LAMINA_LAZY DataNames with_stored_names(DataNames names, const Metadata& metadata,
                                        std::string_view error_prefix) {
  for_each_list(names, [&](const char* key, std::vector<std::string>& list) {
    const auto stored = metadata.find(key);
    if (stored == metadata.end()) return;
    try {
      list = names_from_json(stored->second);
    } catch (const Error& error) {
      fail(error_prefix, "its ", key, " is not a list of names: ", error.what());
    }
  });
  return names;
}

// Broadcasts the names of rank 0 to every rank of a distributed run.
void broadcast_names(DataNames& names, auto& ranks) {
  for_each_list(names, [&](const char* /*key*/, std::vector<std::string>& list) {
    std::string json = names_as_json(list);
    ranks.broadcast(json);
    if (ranks.rank() != 0) list = names_from_json(json);
  });
}

// WeightUse says what one node does with the model's tensors.
struct WeightUse {
  bool was_loaded = false;
  // This says that the node has a weight with more than one axis, such as a matrix or a filter.
  // Each of its outputs mixes several inputs, so it corresponds to no single column or class.
  bool mixes_elements = false;
  bool depends_on_input = false;
};

// Returns the WeightUse of each value. A function's weights are those of its operands that depend
// on no input of the model. `loaded` has a flag for each of the model's tensors.
LAMINA_LAZY std::vector<WeightUse> weight_uses(const OpGraph& graph,
                                               const std::vector<bool>& loaded) {
  auto uses = vector_of<WeightUse>(graph.value_count());
  for (std::size_t value = 0; value < uses.size(); ++value) {
    WeightUse& use = uses[value];
    use.depends_on_input = value < graph.inputs.size();
    if (use.depends_on_input) continue;
    const OpNode& node = graph.producer_of(value);
    for (const TensorSlice& slice : node.slices) {
      if (slice.size == 0 || slice.role == Parameter::Role::counter) continue;
      use.was_loaded = use.was_loaded || loaded[slice.entry];
      if (graph.directory.entries[slice.entry].shape().size() > 1) use.mixes_elements = true;
    }
    for (const std::size_t source : node.sources) {
      use.depends_on_input = use.depends_on_input || uses[source].depends_on_input;
    }
    const bool elementwise = use.depends_on_input && node.layer->traits.layout == Layout::any;
    for (const std::size_t source : node.sources) {
      if (uses[source].depends_on_input) continue;
      use.was_loaded = use.was_loaded || uses[source].was_loaded;
      if (uses[source].mixes_elements && !elementwise) use.mixes_elements = true;
    }
  }
  return uses;
}

// Returns the names that a model should have after `load`. `loaded` has a flag for each of the
// model's tensors, `own` is the model's names so far, and `stored` is the file's.
//
// The order of the columns matters to the layers from the input up to and including the first one
// that mixes elements. The order of the classes matters to the layers from the last such one to the
// output. The model takes a list from the file only if one of those layers was loaded. For example,
// loading a backbone without its classifier takes the columns and keeps the classes.
LAMINA_LAZY DataNames names_after_load(const OpGraph& graph, const std::vector<bool>& loaded,
                                       DataNames own, DataNames stored) {
  const std::vector<WeightUse> uses = weight_uses(graph, loaded);
  const std::size_t inputs = graph.inputs.size();

  // Walk forwards, and flag each value whose elements still correspond to columns. The graph's
  // values are its inputs, followed by the output of each node.
  bool takes_columns = false;
  std::vector<bool> has_columns(graph.value_count());
  std::fill_n(has_columns.begin(), inputs, true);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const OpNode& node = graph.nodes[i];
    for (const std::size_t source : node.sources) {
      if (!has_columns[source]) continue;
      takes_columns = takes_columns || uses[inputs + i].was_loaded;
      has_columns[inputs + i] = !uses[inputs + i].mixes_elements;
    }
  }

  // Walk backwards, and flag each value whose elements already correspond to classes.
  bool takes_classes = false;
  std::vector<bool> has_classes(graph.value_count());
  for (const std::size_t output : graph.inference_outputs) has_classes[output] = true;
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const OpNode& node = graph.nodes[i];
    if (!has_classes[inputs + i]) continue;
    takes_classes = takes_classes || uses[inputs + i].was_loaded;
    if (uses[inputs + i].mixes_elements) continue;
    for (const std::size_t source : node.sources) has_classes[source] = true;
  }

  if (takes_columns) own.columns = std::move(stored.columns);
  if (takes_classes) {
    own.classes = std::move(stored.classes);
    own.label_columns = std::move(stored.label_columns);
  }
  return own;
}

}  // namespace lamina::inline LAMINA_ISA::detail
