// Defines `ConfusionMatrix`, which `Trainer::confusion_matrix` returns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA {

/// Counts how often a classifier made each prediction for each label.
struct ConfusionMatrix {
  Index classes = 0;
  /// The counts are in row-major order, with a row for each label and a column for each prediction.
  std::vector<Index> counts{};

  /// Returns one count. Throws if either argument is not the index of a class.
  Index operator()(Index label, Index prediction) const {
    if (label < 0 || label >= classes || prediction < 0 || prediction >= classes) {
      detail::fail("the confusion matrix has classes 0 to ", classes - 1, ", not (", label, ", ",
                   prediction, ')');
    }
    return counts[detail::to_size(label * classes + prediction)];
  }

  /// Returns the matrix as lines of text, headed by these names, or by the class indices if there
  /// are none. Throws if there are names, but not one for each class.
  std::string table(std::vector<std::string> names = {}) const {
    if (!names.empty() && std::ssize(names) != classes) {
      detail::fail("the confusion matrix has ", classes, " classes, not ", names.size());
    }
    for (Index i = std::ssize(names); i < classes; ++i) names.push_back(detail::text(i));
    std::size_t width = 0;
    for (const std::string& name : names) width = (std::max)(width, name.size());
    for (const Index count : counts) width = (std::max)(width, detail::text(count).size());
    const auto cell = [&](const std::string& words) {
      return std::string(width + 1 - words.size(), ' ') + words;
    };

    std::string lines = cell("");
    for (const std::string& name : names) lines += cell(name);
    for (Index row = 0; row < classes; ++row) {
      lines += '\n' + cell(names[detail::to_size(row)]);
      for (Index column = 0; column < classes; ++column)
        lines += cell(detail::text((*this)(row, column)));
    }
    return lines + '\n';
  }
};

}  // namespace lamina::inline LAMINA_ISA
