// Defines the names of columns and classes that a model keeps from the data that it was fitted on.
#pragma once

#include <string>
#include <vector>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Each list is in the order that the model uses, and is empty if the data had no such names.
struct DataNames {
  std::vector<std::string> columns{};
  std::vector<std::string> classes{};
  std::vector<std::string> label_columns{};
};

}  // namespace lamina::inline LAMINA_ISA::detail
