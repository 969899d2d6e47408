// Notices rows that sum up a table, and are not samples.
#pragma once

#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/io/csv/csv_layout.hpp"
#include "lamina/io/csv/csv_rows.hpp"

namespace lamina::detail {

// "Total" or "Average" may also be a name or a category, so the word alone proves nothing. It must
// be in the rows that end the table, or beside the sums of the rows above.
class CsvTotals {
 public:
  LAMINA_RARE CsvTotals(const CsvLayout& layout, std::size_t width, bool has_classes,
                        bool classes_are_listed)
      : layout_(layout), class_column_(has_classes ? layout.labels()[0] : width) {
    std::vector<bool> is_known(width);
    for (const std::size_t column : layout.inputs()) is_known[column] = true;
    if (classes_are_listed) is_known[class_column_] = true;
    for (std::size_t column = 0; column < width; ++column) {
      if (!is_known[column]) columns_.push_back(column);
    }
  }

  // `inputs` are those of all rows up to this one.
  LAMINA_LAZY void add(const CsvRows& row, std::span<const double> inputs) {
    bool is_plain = true;
    for (const std::size_t column : columns_) {
      if (column >= row.filled_width()) break;
      const std::string_view cell = row.cell(column);
      if (cell.empty() || cell.size() > 20 || cell.front() < 'A') continue;
      const std::string word = folded(cell.substr(0, cell.find(':')));
      const bool sums_up = is_sum(word) || is_one_of(word, {"average", "mean", "median", "count"});
      if (sums_up) note(row, column, word, inputs);
      is_plain = is_plain && !sums_up && !goes_with_totals(word);
    }
    if (is_plain) last_plain_line_ = row.line();
  }

  LAMINA_RARE void finish() const {
    const Sighting* first = nullptr;
    for (const auto& [key, seen] : sightings_) {
      if (seen.line <= last_plain_line_ || seen.is_category) continue;
      if (first == nullptr || seen.line < first->line) first = &seen;
    }
    if (first != nullptr) refuse(*first);
  }

 private:
  // The latest of a word in a column.
  struct Sighting {
    std::size_t line = 0;
    std::size_t column = 0;
    bool is_category = false;
  };

  static bool is_sum(std::string_view word) {
    return is_one_of(word, {"total", "totals", "subtotal", "grand total", "sum"});
  }

  static bool goes_with_totals(std::string_view word) {
    return is_one_of(word, {"n", "min", "max", "minimum", "maximum", "sd", "std", "stdev",
                            "std dev", "standard deviation", "variance"});
  }

  LAMINA_RARE void note(const CsvRows& row, std::size_t column, const std::string& word,
                        std::span<const double> inputs) {
    // Each group of rows may have a total too, which starts its row as the last one does.
    bool heads_sums = is_sum(word) && column != class_column_;
    for (std::size_t before = 0; heads_sums && before < column; ++before) {
      heads_sums = row.cell(before).empty();
    }
    Sighting& seen = sightings_[{column, word}];
    seen = {.line = row.line(), .column = column, .is_category = seen.line > 0 && !heads_sums};
    // Only the first can be the sum of all that is above it.
    if (is_sum(word) && !std::exchange(met_sum_, true) && ends_with_sums(inputs)) refuse(seen);
  }

  // A sheet rounds what it shows, so the sums need not be exact.
  LAMINA_RARE bool ends_with_sums(std::span<const double> inputs) const {
    const std::size_t width = layout_.inputs().size();
    if (inputs.size() < 3 * width) return false;
    bool all_zero = true;
    for (std::size_t last = inputs.size() - width; last < inputs.size(); ++last) {
      double sum = 0;
      for (std::size_t at = last % width; at < last; at += width) sum += inputs[at];
      if (std::abs(sum - inputs[last]) > 0.01 * std::abs(sum)) return false;
      all_zero = all_zero && sum == 0;
    }
    return !all_zero;
  }

  LAMINA_RARE [[noreturn]] void refuse(const Sighting& seen) const {
    fail(layout_.place(seen.line, seen.column), "the row seems to sum up the others. Remove it",
         seen.column == class_column_ ? ", or if this is a class, list the classes" : "");
  }

  const CsvLayout& layout_;
  std::size_t class_column_;
  std::vector<std::size_t> columns_;  // those that may hold such a word
  std::map<std::pair<std::size_t, std::string>, Sighting> sightings_;
  std::size_t last_plain_line_ = 0;
  bool met_sum_ = false;
};

}  // namespace lamina::detail
