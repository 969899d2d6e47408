// Finds a row that is the total or the mean of others, by its numbers.
//
// Among small numbers a sample can be such a figure by chance. So each column that fits gives odds
// against chance, and their product must pass a threshold. That is lower at the table's end, and
// for a row with a word of its own, such as "Total" in any language.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The numbers of a table. Its columns are the inputs and then the targets.
struct CsvValues {
  std::vector<double> inputs;
  std::vector<double> targets;
  std::size_t input_size = 0;
  std::size_t width = 0;  // without the target, if that is a class with a name
  // For each row, a hash of its labels and left-out cells that have no digit, or 0 if it has none.
  std::vector<std::size_t> text_hashes;

  std::size_t rows() const { return text_hashes.size(); }
  double at(std::size_t row, std::size_t column) const {
    if (column < input_size) return inputs[row * input_size + column];
    return targets[row * (width - input_size) + column - input_size];
  }
};

// The place value of the last digit that is not 0, among the first seven.
inline double last_digit_unit(double value) {
  value = std::abs(value);
  double unit = std::pow(10, std::floor(std::log10(value + 1e-300)));
  while (unit > 1e-6 * value && std::abs(std::remainder(value, unit)) > 1e-9 * value) unit /= 10;
  return unit;
}

// Rows are numbered from the top, or from the bottom to find totals that stand above their rows.
LAMINA_LAZY class TotalRowFinder {
 public:
  TotalRowFinder(const CsvValues& table, bool upwards) : table_(table), upwards_(upwards) {}

  // A row may sum up all those before it, those since the last subtotal, or all the others.
  std::optional<std::size_t> find() const {
    const std::size_t rows = table_.rows();
    const std::vector<double> zeros(table_.width);
    const RowGroup none{0, zeros, zeros};
    RowGroup before = none;
    RowGroup section = none;
    RowGroup others = none;
    for (std::size_t row = 0; row < rows; ++row) add(others, row, 1);
    for (std::size_t row = 0; row < rows; ++row) {
      const double rows_left = (std::min)(static_cast<double>(rows - row), 100.0);
      const double section_odds = section.rows < row ? odds(section, row) : 0;
      const double running_odds = odds(before, row);
      add(others, row, -1);
      if ((std::max)(section_odds, running_odds) > rows_left * rows_left || odds(others, row) > 10)
        return table_row(row);
      add(others, row, 1);
      add(before, row, 1);
      add(section, row, 1);
      if ((std::max)(section_odds, running_odds) > 1 && has_distinct_text(row, 2)) section = none;
    }
    return std::nullopt;
  }

 private:
  struct RowGroup {
    std::size_t rows;
    std::vector<double> sums;
    std::vector<double> squares;
  };

  std::size_t table_row(std::size_t row) const { return upwards_ ? table_.rows() - 1 - row : row; }
  double at(std::size_t row, std::size_t column) const { return table_.at(table_row(row), column); }

  void add(RowGroup& group, std::size_t row, double sign) const {
    group.rows = sign > 0 ? group.rows + 1 : group.rows - 1;
    for (std::size_t column = 0; column < table_.width; ++column) {
      group.sums[column] += sign * at(row, column);
      group.squares[column] += sign * at(row, column) * at(row, column);
    }
  }

  // Whether the row has words that none of the `count` rows before it has.
  bool has_distinct_text(std::size_t row, std::size_t count) const {
    const std::size_t text_hashes = table_.text_hashes[table_row(row)];
    for (std::size_t back = 1; back <= (std::min)({row, count, nearby}); ++back) {
      if (table_.text_hashes[table_row(row - back)] == text_hashes) return false;
    }
    return text_hashes != 0;
  }

  // A value is no surprise if it continues a series, or if a row nearby has it too.
  bool is_unsurprising(std::size_t row, std::size_t column) const {
    const double value = at(row, column);
    const double continued = 2 * at(row - 1, column) - at(row - 2, column);
    if (std::abs(value - continued) <= 0.02 * std::abs(value) || std::abs(value) < 1e-9)
      return true;
    const std::size_t end = (std::min)(row + nearby, table_.rows());
    for (std::size_t other = row - (std::min)(row, nearby); other < end; ++other) {
      if (other != row && at(other, column) == value) return true;
    }
    return false;
  }

  // The odds that the row sums up the group, divided by the threshold for a table's last row.
  double odds(const RowGroup& group, std::size_t row) const {
    if (group.rows < 2 || row < 2) return 0;
    const auto count = static_cast<double>(group.rows);
    double evidence = 1;
    bool has_means = false;
    bool target_fits = table_.width > table_.input_size || table_.targets.empty();
    for (std::size_t column = 0; column < table_.width; ++column) {
      const double value = at(row, column);
      const double sum = group.sums[column];
      const double error = std::abs(value - sum);
      const double mean_error = std::abs(value - sum / count);
      // This is the number of rows if they are equal, and about 1 if their signs are mixed.
      const double effective_terms = sum * sum / (group.squares[column] + 1e-300);
      const bool is_close = error <= 0.01 * std::abs(value) + 1e-12;
      const double unit = is_close || mean_error <= 0.5 ? last_digit_unit(value) : 0;
      const double before = at(row - 1, column);
      const auto unit_before = [&] { return before != 0 ? last_digit_unit(before) : unit; };
      // Fractions were rounded after they were added up, and a long sum may have lost a row.
      if (is_close && (effective_terms > 4 ||
                       error <= (unit < 1 ? 1.01 * unit : 1e-12 * std::abs(sum) + 1e-12))) {
        if (is_unsurprising(row, column)) continue;
        const double finest = (std::min)(unit, unit_before());
        const double size = (std::max)(effective_terms / 2, 1.0);
        evidence *= (std::max)(std::abs(value) / (3 * (finest + 2 * error)), 1.0) * size * size;
      } else if (mean_error <= 0.501 * (std::min)(unit, 1.0)) {
        has_means = has_means || column < table_.input_size;
        if (is_unsurprising(row, column)) continue;
        evidence *= (std::max)(std::abs(before - value) / unit, 1.0);
        // A mean tends to have more digits than a sample.
        if (2 * unit < unit_before()) evidence *= 5;
      } else if (column < table_.input_size) {
        return 0;
      } else {
        target_fits = false;
      }
    }
    // One column has nothing to confirm it.
    if (table_.input_size == 1 && (table_.width == 1 || !target_fits)) evidence *= 0.4;
    const double length = (std::min)(count, 20.0) / 2;
    evidence /= length * length;
    if (!has_distinct_text(row, group.rows))
      return has_means ? 0 : evidence / (target_fits ? 10 : 1e4);
    const bool follows_numbers =
        table_.text_hashes[table_row(row - 1)] + table_.text_hashes[table_row(row - 2)] == 0;
    return evidence * (follows_numbers ? 10 : 1) / (has_means ? 120 : 1.2);
  }

  static constexpr std::size_t nearby = 50;  // rows
  const CsvValues& table_;
  bool upwards_;
};

LAMINA_LAZY std::optional<std::size_t> find_total_row(const CsvValues& table) {
  const std::optional<std::size_t> below = TotalRowFinder<>{table, false}.find();
  return below ? below : TotalRowFinder<>{table, true}.find();
}

}  // namespace lamina::inline LAMINA_ISA::detail
