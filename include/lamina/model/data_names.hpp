// The names that a model keeps of the data that it was fitted on.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Each list is in the model's order, and is empty if the data had no such names.
struct DataNames {
  std::vector<std::string> columns{};
  std::vector<std::string> classes{};
  std::vector<std::string> label_columns{};
};

struct Access;

// A base of a public class is in here, so that argument-dependent lookup on that class does not
// find all of lamina::detail.
namespace bases {

// The part of Model that keeps the names.
class KeptNames {
 public:
  /// The names of the input's columns, in the order that `predict` takes them. `fit` keeps those of
  /// its data set if the model has none, and data sets are matched with them by name.
  const std::vector<std::string>& columns() const& { return names_.columns; }
  std::vector<std::string> columns() const&& { return names_.columns; }

  /// The same for the classes, in the order of the output.
  const std::vector<std::string>& classes() const& { return names_.classes; }
  std::vector<std::string> classes() const&& { return names_.classes; }

  /// The same for the columns that held a table's labels, or a regression's targets.
  const std::vector<std::string>& label_columns() const& { return names_.label_columns; }
  std::vector<std::string> label_columns() const&& { return names_.label_columns; }

  /// Replaces the names of the columns, and moves no weight. With none, the next `fit` sets them.
  void set_columns(std::vector<std::string> names) { names_.columns = std::move(names); }

  /// The same for the classes. It also forgets the label's column, which other classes may not
  /// share.
  void set_classes(std::vector<std::string> names) {
    names_.classes = std::move(names);
    names_.label_columns.clear();
  }

  /// The same for the label's columns.
  void set_label_columns(std::vector<std::string> names) {
    names_.label_columns = std::move(names);
  }

 private:
  friend Access;

  DataNames names_;
};

}  // namespace bases
}  // namespace lamina::inline LAMINA_ISA::detail
