// Defines the options of `load`, which control how a file's tensors are matched with a model's, and
// the report that it returns.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/shape.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA {

/// Chooses which of a file's tensors `load` takes, and under what names.
struct LoadOptions {
  /// If true, `load` throws when the file lacks one of the model's tensors, or has a tensor that
  /// the model lacks.
  bool strict = true;
  /// If true, a tensor whose shape differs from the model's is left out, instead of being an error.
  bool skip_mismatched = false;
  /// Tensors that match one of these patterns, such as "fc" or "*.bias", are left out of both the
  /// model and the file. The patterns apply after renaming, and each must match something.
  std::vector<std::string> skip{};
  /// Each pair is a prefix of the file's names and its replacement. For example, `{"module", ""}`
  /// turns "module.fc.bias" into "fc.bias". A prefix must end at a dot or at the end of the name,
  /// and the empty prefix matches every name. Only the first pair that matches a name is used.
  std::vector<std::pair<std::string, std::string>> rename{};
  /// If this function is set, it is given each of the file's names after `rename`, and returns the
  /// model's name for that tensor.
  std::function<std::string(std::string)> rename_with{};
};

/// Says what `load` did with each tensor. The file's names appear as they were after renaming.
struct LoadReport {
  /// Describes a tensor that has one shape in the file and another in the model.
  struct Mismatch {
    /// This is the model's name for the tensor.
    std::string name;
    /// This is the tensor's shape in the file.
    std::vector<Index> in_file;
    /// This is the tensor's shape in the model.
    std::vector<Index> in_model;
  };

  /// These tensors were copied into the model.
  std::vector<std::string> loaded;
  /// These tensors matched a pattern of `LoadOptions::skip`.
  std::vector<std::string> skipped;
  /// These tensors are in the model, but not in the file.
  std::vector<std::string> missing;
  /// These tensors are in the file, but not in the model.
  std::vector<std::string> unexpected;
  /// These tensors are in both, but with different shapes.
  std::vector<Mismatch> mismatched;
};

namespace detail {

// The functions below format a report, for printing and for the errors of `load`. Each line that
// they return starts with a line break and an indent, so that it can follow a heading.
LAMINA_LAZY std::string difference_text(std::string_view name, std::string_view in_file,
                                        std::string_view in_model) {
  return text(in_quotes(name), " has ", in_file, " in the file, but ", in_model, " in the model");
}

// Returns a line such as `skipped: "a", "b"`, or an empty string if there are no names.
LAMINA_LAZY std::string line_of_names(std::string_view label, std::vector<std::string> names) {
  for (std::string& name : names) name = in_quotes(name);
  return names.empty() ? "" : text("\n  ", label, ": ", listed(names));
}

LAMINA_LAZY std::string lines_of_unmatched(const LoadReport& report) {
  return line_of_names("missing from the file", report.missing) +
         line_of_names("not in the model", report.unexpected);
}

inline std::string as_lines(const std::vector<std::string>& lines) {
  return lines.empty() ? "" : "\n  " + listed(lines, "\n  ");
}

LAMINA_LAZY std::string lines_of_mismatched(const LoadReport& report) {
  std::vector<std::string> lines;
  lines.reserve(report.mismatched.size());
  for (const auto& [name, in_file, in_model] : report.mismatched) {
    lines.push_back(difference_text(name, text("shape ", in_file), text(in_model)));
  }
  return as_lines(lines);
}

LAMINA_LAZY std::string lines_of_left_out(const LoadReport& report) {
  return line_of_names("skipped", report.skipped) + lines_of_unmatched(report) +
         lines_of_mismatched(report);
}

LAMINA_LAZY std::string report_text(const LoadReport& report) {
  return text("loaded ", report.loaded.size(), report.loaded.size() == 1 ? " tensor" : " tensors",
              lines_of_left_out(report));
}

}  // namespace detail

/// Prints how many tensors were loaded, and then lines that name those that were not.
inline std::ostream& operator<<(std::ostream& out, const LoadReport& report) {
  return out << detail::report_text(report);
}

}  // namespace lamina::inline LAMINA_ISA
