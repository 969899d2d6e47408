// Detects a row of a CSV table that is the total or the mean of other rows, which would otherwise
// be trained on as a sample. It goes by the numbers, so the row may be named in any language:
//
//   north,12.5,30
//   south,20.25,41
//   Total,32.75,71
//
// Among small numbers a sample can be such a total by chance, as in the rows 1, 2 and 3. So each
// column that fits contributes an estimate of the odds against chance, and the product of those
// odds must pass a threshold. The threshold is lower near either end of the table, and for a row
// with text that its neighbours lack, such as "Total". The constants are heuristic.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds the numbers of a table, in row-major order. `at` numbers the inputs first and then the
// targets.
struct CsvValues {
  std::vector<double> inputs;
  std::vector<double> targets;
  std::size_t input_size = 0;
  // This is the number of columns that hold quantities. It leaves out a class that has a name.
  std::size_t width = 0;
  // For each row, this has a hash of the cells with no digit among its labels and the columns that
  // are left out. The hash is 0 if the row has no such cell.
  std::vector<std::size_t> text_hashes;

  std::size_t rows() const { return text_hashes.size(); }
  double at(std::size_t row, std::size_t column) const {
    if (column < input_size) return inputs[row * input_size + column];
    return targets[row * (width - input_size) + column - input_size];
  }
};

// Returns the place value of the last non-zero digit, looking at about seven significant digits. It
// is 0.01 for 32.75 and 100 for 1200, and estimates how finely the value was rounded.
inline double last_digit_unit(double value) {
  value = std::abs(value);
  double unit = std::pow(10, std::floor(std::log10(value + 1e-300)));
  while (unit > 1e-6 * value && std::abs(std::remainder(value, unit)) > 1e-9 * value) unit /= 10;
  return unit;
}

// Searches a table in one direction. With `upwards`, it numbers the rows from the bottom, so that
// the same code finds a total that stands above its rows.
LAMINA_LAZY class TotalRowFinder {
 public:
  TotalRowFinder(const CsvValues& table, bool upwards) : table_(table), upwards_(upwards) {}

  // Returns the index in the table of the first row that seems to be a total. Each row is compared
  // with three groups: all the rows before it, the section since the last subtotal, and all the
  // other rows.
  std::optional<std::size_t> find() const {
    const std::size_t rows = table_.rows();
    const std::vector<double> zeros(table_.width);
    const RowGroup none{0, zeros, zeros};
    RowGroup before = none;
    RowGroup section = none;
    RowGroup others = none;
    for (std::size_t row = 0; row < rows; ++row) add(others, row, 1);
    for (std::size_t row = 0; row < rows; ++row) {
      // Totals usually come last, so a row needs more evidence the further it is from the end.
      const double rows_left = (std::min)(static_cast<double>(rows - row), 100.0);
      const double section_odds = section.rows < row ? odds(section, row) : 0;
      const double running_odds = odds(before, row);
      add(others, row, -1);
      if ((std::max)(section_odds, running_odds) > rows_left * rows_left || odds(others, row) > 10)
        return table_row(row);
      add(others, row, 1);
      add(before, row, 1);
      add(section, row, 1);
      // A row that fits less convincingly, but has text of its own, may be a subtotal. It starts a
      // new section.
      if ((std::max)(section_odds, running_odds) > 1 && has_distinct_text(row, 2)) section = none;
    }
    return std::nullopt;
  }

 private:
  // Holds the size of a group of rows, and each column's sum and sum of squares over the group.
  struct RowGroup {
    std::size_t rows;
    std::vector<double> sums;
    std::vector<double> squares;
  };

  std::size_t table_row(std::size_t row) const { return upwards_ ? table_.rows() - 1 - row : row; }
  double at(std::size_t row, std::size_t column) const { return table_.at(table_row(row), column); }

  // Adds a row to a group if `sign` is 1, and removes it if `sign` is -1.
  void add(RowGroup& group, std::size_t row, double sign) const {
    group.rows = sign > 0 ? group.rows + 1 : group.rows - 1;
    for (std::size_t column = 0; column < table_.width; ++column) {
      group.sums[column] += sign * at(row, column);
      group.squares[column] += sign * at(row, column) * at(row, column);
    }
  }

  // Returns whether the row has text that differs from that of each of the `count` rows before it.
  // It looks back no further than `nearby` rows.
  bool has_distinct_text(std::size_t row, std::size_t count) const {
    const std::size_t hash = table_.text_hashes[table_row(row)];
    for (std::size_t back = 1; back <= (std::min)({row, count, nearby}); ++back) {
      if (table_.text_hashes[table_row(row - back)] == hash) return false;
    }
    return hash != 0;
  }

  // Returns whether a value is likely in a sample anyway, so that its fit is no evidence. That is
  // so if it is zero, if it continues a series such as 1, 2, 3, or if a nearby row has the same
  // value, as in a table of one-hot rows.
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

  // Returns the evidence that a row is the total or the mean of a group, scaled so that 1 is the
  // threshold for the last row of a table. It is 0 unless every input column fits. A target column
  // that does not fit only raises the threshold.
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
      // This estimates how many values make up the sum. It is the number of rows if their values
      // are equal, and about 1 if one value dominates or their signs are mixed.
      const double effective_terms = sum * sum / (group.squares[column] + 1e-300);
      const bool is_close = error <= 0.01 * std::abs(value) + 1e-12;
      const double unit = is_close || mean_error <= 0.5 ? last_digit_unit(value) : 0;
      const double before = at(row - 1, column);
      const auto unit_before = [&] { return before != 0 ? last_digit_unit(before) : unit; };
      // The value fits the sum if they agree to the last printed digit, since fractions are rounded
      // after they are added. A sum of many terms may be 1% out, as when a row was deleted later.
      // The odds grow with the number of digits that agree, and with the number of terms.
      if (is_close && (effective_terms > 4 ||
                       error <= (unit < 1 ? 1.01 * unit : 1e-12 * std::abs(sum) + 1e-12))) {
        if (is_unsurprising(row, column)) continue;
        const double finest = (std::min)(unit, unit_before());
        const double size = (std::max)(effective_terms / 2, 1.0);
        evidence *= (std::max)(std::abs(value) / (3 * (finest + 2 * error)), 1.0) * size * size;
      } else if (mean_error <= 0.501 * (std::min)(unit, 1.0)) {
        // The value fits the mean, to within its rounding. The odds grow with its distance from the
        // previous row's value, which shows how widely samples vary.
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
    // A single column that fits has no other column to confirm it.
    if (table_.input_size == 1 && (table_.width == 1 || !target_fits)) evidence *= 0.4;
    // The threshold rises with the size of the group, up to 20 rows.
    const double length = (std::min)(count, 20.0) / 2;
    evidence /= length * length;
    // Without text of its own, a row needs much more evidence, and is never taken for a mean. Text
    // counts for most where the two rows before have none.
    if (!has_distinct_text(row, group.rows))
      return has_means ? 0 : evidence / (target_fits ? 10 : 1e4);
    const bool follows_numbers =
        table_.text_hashes[table_row(row - 1)] + table_.text_hashes[table_row(row - 2)] == 0;
    return evidence * (follows_numbers ? 10 : 1) / (has_means ? 120 : 1.2);
  }

  // This many rows on either side of a row count as being near it.
  static constexpr std::size_t nearby = 50;
  const CsvValues& table_;
  bool upwards_;
};

// Returns the index of a row that seems to be a total or a mean, if there is one.
LAMINA_LAZY std::optional<std::size_t> find_total_row(const CsvValues& table) {
  const std::optional<std::size_t> below = TotalRowFinder<>{table, false}.find();
  return below ? below : TotalRowFinder<>{table, true}.find();
}

}  // namespace lamina::inline LAMINA_ISA::detail
