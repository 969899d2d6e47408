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
// be in the rows that start or end the table, or beside the sums of the rows above or below.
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
    if (!is_plain) return;
    if (first_plain_line_ == 0) first_plain_line_ = row.line();
    last_plain_line_ = row.line();
  }

  LAMINA_RARE void finish(std::span<const double> inputs) const {
    if (sums_met_ == 1) check_rows_below(inputs);
    const Sighting* first = nullptr;
    for (const auto& [key, seen] : sightings_) {
      // A word whose latest place is above the first plain row is nowhere else.
      const bool at_an_end = seen.line < first_plain_line_ || seen.line > last_plain_line_;
      if (!at_an_end || seen.is_category) continue;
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
    if (!is_sum(word)) return;
    // Only the first is checked, since among many rows of a category some would fit by chance.
    const auto above = inputs.first(inputs.size() - layout_.inputs().size());
    if (++sums_met_ == 1) {
      if (are_sums(inputs.subspan(above.size()), above)) refuse(seen);
      first_sum_ = seen;
      below_first_sum_ = inputs.size();
    } else if (sums_met_ == 2) {
      check_rows_below(above);
    }
  }

  // A pivot table has each total over its group, which ends where `inputs` do.
  LAMINA_RARE void check_rows_below(std::span<const double> inputs) const {
    if (inputs.size() < below_first_sum_) return;  // one row has two such words
    const auto row = inputs.first(below_first_sum_).last(layout_.inputs().size());
    if (are_sums(row, inputs.subspan(below_first_sum_))) refuse(first_sum_);
  }

  // A sheet rounds what it shows, so the sums need not be exact.
  LAMINA_RARE static bool are_sums(std::span<const double> row, std::span<const double> others) {
    if (others.size() < 2 * row.size()) return false;
    bool all_zero = true;
    for (std::size_t column = 0; column < row.size(); ++column) {
      double sum = 0;
      for (std::size_t at = column; at < others.size(); at += row.size()) sum += others[at];
      if (std::abs(sum - row[column]) > 0.01 * std::abs(sum)) return false;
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
  std::size_t first_plain_line_ = 0;
  std::size_t last_plain_line_ = 0;
  std::size_t sums_met_ = 0;
  Sighting first_sum_;
  std::size_t below_first_sum_ = 0;  // where the next row starts among the inputs
};

}  // namespace lamina::detail
