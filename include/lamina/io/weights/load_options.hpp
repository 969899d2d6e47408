// How `load` pairs a file's tensors with a model's, and what it found.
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

/// Which of a file's tensors `load` takes, and under what names.
struct LoadOptions {
  /// Whether it is an error that the file lacks one of the model's tensors, or has any other.
  bool strict = true;
  /// Whether a tensor of another shape is left out, instead of being an error.
  bool skip_mismatched = false;
  /// Patterns, such as "fc" or "*.bias", for tensors to leave out of both the model and the file.
  /// They apply after renaming, and each must match something.
  std::vector<std::string> skip{};
  /// The start of a name in the file, and what replaces it, as in `{"module", ""}`. A start is
  /// whole parts between dots, or nothing. The first pair that fits a name is used.
  std::vector<std::pair<std::string, std::string>> rename{};
  /// If set, it is given each of the file's names after `rename`, and returns the model's.
  std::function<std::string(std::string)> rename_with{};
};

/// What `load` did with each tensor. Names are as they were after renaming.
struct LoadReport {
  /// A tensor whose shapes differ.
  struct Mismatch {
    std::string name;             ///< The model's name for it.
    std::vector<Index> in_file;   ///< Its extents in the file.
    std::vector<Index> in_model;  ///< Its extents in the model.
  };

  std::vector<std::string> loaded;      ///< Copied into the model.
  std::vector<std::string> skipped;     ///< Matched by a pattern of `skip`.
  std::vector<std::string> missing;     ///< Only in the model.
  std::vector<std::string> unexpected;  ///< Only in the file.
  std::vector<Mismatch> mismatched;     ///< In both, with different shapes.
};

namespace detail {

LAMINA_LAZY std::string difference_text(std::string_view name, std::string_view in_file,
                                        std::string_view in_model) {
  return text(in_quotes(name), " has ", in_file, " in the file, but ", in_model, " in the model");
}

// A line of a report, after a line break, or nothing if there are no names.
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
