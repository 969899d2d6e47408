// Decides which of a file's tensors goes to which of a model's.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/io/load_options.hpp"
#include "lamina/io/safetensors_reader.hpp"
#include "lamina/model/state.hpp"

namespace lamina::detail {

// Replaces the start `from` of a name with `to`, and returns whether it had that start.
LAMINA_RARE bool replace_start(std::string& name, std::string_view from, std::string_view to) {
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

// Each of the file's names, by what it is renamed to.
LAMINA_RARE std::map<std::string, std::string> renamed_keys(const SafeTensorsReader& file,
                                                            const LoadOptions& options) {
  std::map<std::string, std::string> keys;
  // Beside its weights, a checkpoint has the state of the run.
  const bool is_checkpoint = file.metadata().contains("lamina_checkpoint");
  for (const auto& [key, stored] : file.tensors()) {
    if (is_checkpoint && key.starts_with("checkpoint/")) continue;
    std::string name = key;
    for (const auto& [from, to] : options.rename) {
      if (replace_start(name, from, to)) break;
    }
    if (options.rename_with) name = options.rename_with(name);
    if (keys.contains(name)) {
      fail(file.name(), ": ", in_quotes(keys[name]), " and ", in_quotes(key),
           " would both be renamed to ", in_quotes(name));
    }
    keys[name] = key;
  }
  return keys;
}

LAMINA_RARE bool is_skipped(std::string_view name, const LoadOptions& options) {
  return std::any_of(options.skip.begin(), options.skip.end(),
                     [&](const std::string& pattern) { return matches(pattern, name); });
}

// A mistyped pattern would load what it was meant to leave out.
LAMINA_RARE void check_skipped(const SafeTensorsReader& file, const LoadOptions& options,
                               const LoadReport& report) {
  for (const std::string& pattern : options.skip) {
    bool used = false;
    for (const std::string& name : report.skipped) used = used || matches(pattern, name);
    if (!used) {
      fail(file.name(), ": ", in_quotes(pattern),
           " is to be skipped, but matches nothing in the file or the model");
    }
  }
}

struct PairedTensor {
  const Entry* entry;
  std::string key;  // its name in the file
};

// The tensors to load. Fills `report`, and throws one error with every difference in names, shapes
// and types that the options do not allow.
LAMINA_RARE std::vector<PairedTensor> pair_up(const SafeTensorsReader& file,
                                              std::span<const Entry> entries,
                                              const LoadOptions& options, LoadReport& report) {
  std::map<std::string, std::string> keys = renamed_keys(file, options);
  std::vector<PairedTensor> pairs;
  std::vector<std::string> wrong_types;
  for (const Entry& entry : entries) {
    const auto found = keys.find(entry.name);
    const StoredTensor* stored = found != keys.end() ? &file.at(found->second) : nullptr;
    const std::vector<Index> shape(entry.shape().begin(), entry.shape().end());
    if (is_skipped(entry.name, options)) {
      report.skipped.push_back(entry.name);
    } else if (stored == nullptr) {
      report.missing.push_back(entry.name);
    } else if (stored->shape != shape) {
      report.mismatched.push_back({entry.name, stored->shape, shape});
    } else if (const StoredType type = stored_type(stored->dtype);
               type.is_real() || widens(type, entry.type)) {
      // A counter may be real, because people convert a whole state_dict to 16 bits.
      report.loaded.push_back(entry.name);
      pairs.push_back({&entry, found->second});
    } else {
      wrong_types.push_back(difference_text(entry.name, "type " + in_quotes(stored->dtype),
                                            in_quotes(stored_type(entry.type).name)));
    }
    keys.erase(entry.name);
  }
  for (const auto& [name, key] : keys) {
    (is_skipped(name, options) ? report.skipped : report.unexpected).push_back(name);
  }

  check_skipped(file, options, report);
  const std::string faults =
      text(options.strict ? lines_of_unpaired(report) : "",
           options.skip_mismatched ? "" : lines_of_mismatched(report), as_lines(wrong_types));
  if (!faults.empty()) fail(file.name(), ": it does not fit the model:", faults);
  if (pairs.empty() && !(entries.empty() && keys.empty())) {
    fail(file.name(), ": none of its tensors would be loaded:", lines_of_left_out(report));
  }
  return pairs;
}

}  // namespace lamina::detail
