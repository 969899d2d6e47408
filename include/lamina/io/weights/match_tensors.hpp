// Decides which of a file's tensors goes to which of a model's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/io/weights/load_options.hpp"
#include "lamina/io/weights/weight_files.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Replaces the start `from` of a name with `to`, and returns whether it had that start.
LAMINA_LAZY bool replace_prefix(std::string& name, std::string_view from, std::string_view to) {
  if (from.ends_with('.')) from.remove_suffix(1);
  if (to.ends_with('.')) to.remove_suffix(1);
  if (!name.starts_with(from)) return false;
  std::string_view rest = std::string_view{name}.substr(from.size());
  if (!from.empty() && !rest.empty()) {
    if (rest.front() != '.') return false;
    rest.remove_prefix(1);
  }
  name = text(to, to.empty() || rest.empty() ? "" : ".", rest);
  return true;
}

LAMINA_LAZY std::string renamed(std::string name, const LoadOptions& options) {
  for (const auto& [from, to] : options.rename) {
    if (replace_prefix(name, from, to)) break;
  }
  return options.rename_with ? options.rename_with(name) : name;
}

// The stored tensor that a name stands for.
struct StoredName {
  std::string key;    // as it is in the file
  bool tied = false;  // whether only the metadata gives it that name
};

using StoredNames = std::map<std::string, StoredName>;

// Each of the file's names, by what it is renamed to.
LAMINA_LAZY StoredNames renamed_keys(const WeightFiles<>& files, const LoadOptions& options) {
  StoredNames names;
  // Beside its weights, a checkpoint has the state of the run.
  const bool is_checkpoint = files.metadata().contains("lamina_checkpoint");
  for (const auto& [key, file] : files.tensors()) {
    if (is_checkpoint && key.starts_with("checkpoint/")) continue;
    const std::string name = renamed(std::string{key}, options);
    const auto [found, is_new] = names.emplace(name, StoredName{std::string{key}});
    if (is_new) continue;
    fail(files.name(), ": ", in_quotes(found->second.key), " and ", in_quotes(key),
         " would both be renamed to ", in_quotes(name));
  }
  // safetensors' save_model stores a tied weight once, and its metadata maps the other names to it.
  for (const auto& [other, key] : files.metadata()) {
    if (!files.tensors().contains(key) || files.tensors().contains(other)) continue;
    names.emplace(renamed(other, options), StoredName{.key = key, .tied = true});
  }
  return names;
}

LAMINA_LAZY bool is_skipped(std::string_view name, const LoadOptions& options) {
  return std::any_of(options.skip.begin(), options.skip.end(),
                     [&](const std::string& pattern) { return matches(pattern, name); });
}

// A mistyped pattern would load what it was meant to leave out.
LAMINA_LAZY void check_skipped(const WeightFiles<>& files, const LoadOptions& options,
                               const LoadReport& report) {
  for (const std::string& pattern : options.skip) {
    bool used = false;
    for (const std::string& name : report.skipped) used = used || matches(pattern, name);
    if (!used) {
      fail(files.name(), ": ", in_quotes(pattern),
           " is to be skipped, but matches nothing in the file or the model");
    }
  }
}

// Null if the file has the entry under none of its names.
LAMINA_LAZY const StoredName* find_stored(const TensorInfo& entry, const StoredNames& names,
                                          const LoadOptions& options) {
  auto found = names.find(entry.name);
  for (const std::string& alias : entry.aliases) {
    if (found == names.end() && !is_skipped(alias, options)) found = names.find(alias);
  }
  return found != names.end() ? &found->second : nullptr;
}

// Adds the key of an entry's tensor to `used`, and those of its copies under the entry's aliases.
LAMINA_LAZY void mark_used(const WeightFiles<>& files, const StoredNames& names,
                           const TensorInfo& entry, const std::string& key,
                           std::set<std::string>& used) {
  used.insert(key);
  for (const std::string& alias : entry.aliases) {
    const auto found = names.find(alias);
    if (found == names.end()) continue;
    const std::string& other = found->second.key;
    const std::span<const std::byte> own = files.file_of(key).bytes(key);
    const std::span<const std::byte> copy = files.file_of(other).bytes(other);
    if (std::equal(own.begin(), own.end(), copy.begin(), copy.end())) used.insert(other);
  }
}

// PyTorch lets a file omit batch norm's counter, and then keeps the model's.
inline bool is_optional(const TensorInfo& entry) {
  return entry.spec.role == Parameter::Role::counter && entry.name.ends_with("num_batches_tracked");
}

struct MatchedTensor {
  const TensorInfo* entry;
  std::string key;  // its name in the file
};

// The tensors to load. Fills `report`, and throws one error with every difference in names, shapes
// and types that the options do not allow.
LAMINA_LAZY std::vector<MatchedTensor> match_tensors(const WeightFiles<>& files,
                                                     std::span<const TensorInfo> entries,
                                                     const LoadOptions& options,
                                                     LoadReport& report) {
  StoredNames names = renamed_keys(files, options);
  std::set<std::string> used;
  std::vector<MatchedTensor> matched;
  std::vector<std::string> wrong_types;
  for (const TensorInfo& entry : entries) {
    const StoredName* found = find_stored(entry, names, options);
    if (found != nullptr) mark_used(files, names, entry, found->key, used);
    if (is_skipped(entry.name, options)) {
      report.skipped.push_back(entry.name);
    } else if (found == nullptr) {
      if (!is_optional(entry)) report.missing.push_back(entry.name);
    } else {
      const StoredTensor& stored = files.file_of(found->key).at(found->key);
      const StoredType type = stored_type(stored.dtype);
      std::vector<Index> shape(entry.shape().begin(), entry.shape().end());
      if (stored.shape != shape) {
        report.mismatched.push_back(
            {entry.name, {stored.shape.begin(), stored.shape.end()}, std::move(shape)});
      } else if (type.is_real() || widens(type, entry.type)) {
        // A counter may be real, because people convert a whole state_dict to 16 bits.
        report.loaded.push_back(entry.name);
        matched.push_back({&entry, found->key});
      } else {
        wrong_types.push_back(difference_text(entry.name, "type " + in_quotes(stored.dtype),
                                              in_quotes(stored_type(entry.type).name)));
      }
    }
    names.erase(entry.name);
  }
  for (const auto& [name, stored] : names) {
    if (is_skipped(name, options)) {
      report.skipped.push_back(name);
    } else if (!stored.tied && !used.contains(stored.key)) {
      report.unexpected.push_back(name);
    }
  }

  check_skipped(files, options, report);
  const std::string problems =
      text(options.strict ? lines_of_unmatched(report) : "",
           options.skip_mismatched ? "" : lines_of_mismatched(report), as_lines(wrong_types));
  if (!problems.empty()) fail(files.name(), ": it does not fit the model:", problems);
  if (matched.empty() && !(entries.empty() && names.empty())) {
    fail(files.name(), ": none of its tensors would be loaded:", lines_of_left_out(report));
  }
  return matched;
}

}  // namespace lamina::inline LAMINA_ISA::detail
