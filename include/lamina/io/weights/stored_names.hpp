// The names of a model's columns and classes in the metadata of a safetensors file. Each list is a
// JSON array of strings, and its key is part of the file format.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"
#include "lamina/model/data_names.hpp"
#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Writes each byte that is not UTF-8 as in "\xe9". A folder's name may have any bytes.
LAMINA_LAZY std::string as_valid_utf8(std::string_view name) {
  std::string valid;
  while (!name.empty()) {
    const std::size_t length = utf8_length(name);
    const auto byte = static_cast<unsigned char>(name.front());
    if (length > 0) {
      valid += name.substr(0, length);
    } else {
      valid += text("\\x", hex_digits[byte / 16], hex_digits[byte % 16]);
    }
    name.remove_prefix((std::max)(length, std::size_t{1}));
  }
  return valid;
}

inline constexpr const char* columns_key = "lamina_columns";
inline constexpr const char* classes_key = "lamina_classes";
inline constexpr const char* label_columns_key = "lamina_label_columns";

void for_each_list(auto& names, const auto& visit) {
  visit(columns_key, names.columns);
  visit(classes_key, names.classes);
  visit(label_columns_key, names.label_columns);
}

LAMINA_LAZY std::string names_as_json(std::span<const std::string> names) {
  std::string items;
  for (const std::string& name : names) {
    items += text(items.empty() ? "" : ",", json_string(as_valid_utf8(name)));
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

LAMINA_LAZY void store_names(const DataNames& names, Metadata& metadata) {
  for_each_list(names, [&](const char* key, const std::vector<std::string>& list) {
    if (!list.empty()) metadata[key] = names_as_json(list);
  });
}

// Replaces each list that the metadata has. An error starts with `owner`.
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

// Gives every rank the names of rank 0.
void share_names(DataNames& names, auto& ranks) {
  for_each_list(names, [&](const char* /*key*/, std::vector<std::string>& list) {
    std::string json = names_as_json(list);
    ranks.broadcast(json);
    if (ranks.rank() != 0) list = names_from_json(json);
  });
}

// Whether a step has a matrix or a filter, after which an element stands for no single column.
LAMINA_LAZY bool mixes_elements(const OpGraph& graph, const OpNode& node) {
  return std::any_of(node.slices.begin(), node.slices.end(), [&](const TensorSlice& slice) {
    return slice.size > 0 && graph.directory.entries[slice.entry].shape().size() > 1;
  });
}

// The names of a model that has loaded the entries with a flag in `loaded` from a file. Columns go
// with the layers as far as the first that mixes them, and classes with those from the last such
// layer on. Where none of those layers was loaded, the model's own names stay.
LAMINA_LAZY DataNames names_after_load(const OpGraph& graph, const std::vector<bool>& loaded,
                                       DataNames own, DataNames stored) {
  const auto was_loaded = [&](const OpNode& node) {
    return std::any_of(node.slices.begin(), node.slices.end(), [&](const TensorSlice& slice) {
      return slice.size > 0 && slice.role != Parameter::Role::counter && loaded[slice.entry];
    });
  };
  const std::size_t inputs = graph.inputs.size();

  bool takes_columns = false;
  std::vector<bool> has_columns(graph.value_count());
  std::fill_n(has_columns.begin(), inputs, true);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const OpNode& node = graph.nodes[i];
    for (const std::size_t source : node.sources) {
      if (!has_columns[source]) continue;
      takes_columns = takes_columns || was_loaded(node);
      has_columns[inputs + i] = !mixes_elements(graph, node);
    }
  }

  bool takes_classes = false;
  std::vector<bool> has_classes(graph.value_count());
  for (const std::size_t output : graph.outputs) has_classes[output] = true;
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const OpNode& node = graph.nodes[i];
    if (!has_classes[inputs + i]) continue;
    takes_classes = takes_classes || was_loaded(node);
    if (mixes_elements(graph, node)) continue;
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
