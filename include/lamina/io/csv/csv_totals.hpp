// Notices rows that sum up a table, and are not samples.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/io/csv/csv_layout.hpp"
#include "lamina/io/csv/csv_rows.hpp"

namespace lamina::detail {

// "Total" or "Average" may also be a name or a category, so the word alone proves nothing. The
// row's numbers must bear it out.
class CsvTotals {
 public:
  LAMINA_RARE CsvTotals(const CsvLayout& layout, std::size_t width, bool classes_are_listed,
                        char mark)
      : layout_(layout), mark_(mark) {
    std::vector<bool> is_known(width);
    for (const std::size_t column : layout.inputs()) is_known[column] = true;
    if (classes_are_listed) is_known[layout.labels()[0]] = true;
    for (std::size_t column = 0; column < width; ++column) {
      if (!is_known[column]) columns_.push_back(column);
    }
  }

  LAMINA_LAZY void add(const CsvRows& row) {
    for (const std::size_t column : columns_) {
      if (column >= row.filled_width()) break;
      const std::string_view cell = row.cell(column);
      if (cell.empty() || cell.size() > 20 || cell.front() < 'A') continue;
      const std::string word = folded(cell.substr(0, cell.find(':')));
      if (sums_up(word) || goes_with_totals(word)) note(row, column, word);
    }
    ++rows_;
  }

  // `inputs` are those of all the rows.
  LAMINA_RARE void finish(std::span<const double> inputs) const {
    for (const Word& word : words_) {
      if (sums_up(word.text)) check(word, inputs);
    }
  }

 private:
  // Where a word stands in a column.
  struct Word {
    std::size_t column = 0;
    std::string text{};
    std::vector<std::size_t> rows{};
    std::vector<std::size_t> lines{};
    std::vector<double> units{};  // of the last digit of each input of those rows
  };

  static bool is_sum(std::string_view word) {
    return is_one_of(word, {"total", "totals", "subtotal", "grand total", "sum"});
  }

  static bool sums_up(std::string_view word) {
    return is_sum(word) || is_one_of(word, {"average", "mean", "median", "count"});
  }

  static bool goes_with_totals(std::string_view word) {
    return is_one_of(word, {"n", "min", "max", "minimum", "maximum", "sd", "std", "stdev",
                            "std dev", "standard deviation", "variance"});
  }

  LAMINA_RARE double unit_of(std::string_view number) const {
    const std::size_t end = (std::min)(number.find_first_of("eE"), number.size());
    int power = 0;
    if (end + 1 < number.size()) {
      const std::string_view digits = number.substr(end + (number[end + 1] == '+' ? 2 : 1));
      std::from_chars(digits.data(), digits.data() + digits.size(), power);
    }
    const std::size_t mark = number.find(mark_);
    return std::pow(10.0, power - (mark < end ? static_cast<double>(end - mark - 1) : 0));
  }

  LAMINA_RARE void note(const CsvRows& row, std::size_t column, const std::string& text) {
    std::size_t at = 0;
    while (at < words_.size() && (words_[at].column != column || words_[at].text != text)) ++at;
    if (at == words_.size()) words_.push_back({.column = column, .text = text});
    Word& word = words_[at];
    word.rows.push_back(rows_);
    word.lines.push_back(row.line());
    if (!sums_up(text)) return;
    for (const std::size_t input : layout_.inputs()) word.units.push_back(unit_of(row.cell(input)));
  }

  // The rows that a word could sum up. A word that is more common than it is a category.
  LAMINA_RARE std::vector<std::size_t> samples_beside(const Word& word) const {
    std::vector<bool> is_summary(rows_);
    for (const Word& other : words_) {
      if (other.column != word.column) continue;
      if (other.rows.size() > word.rows.size() && !is_sum(other.text)) continue;
      for (const std::size_t row : other.rows) is_summary[row] = true;
    }
    std::vector<std::size_t> samples;
    for (std::size_t row = 0; row < rows_; ++row) {
      if (!is_summary[row]) samples.push_back(row);
    }
    return samples;
  }

  LAMINA_RARE void check(const Word& word, std::span<const double> inputs) const {
    const std::vector<std::size_t> samples = samples_beside(word);
    if (samples.empty()) return;
    const std::size_t count = word.rows.size();
    const auto fits_all = [&](std::size_t i) {
      const bool at_an_end = word.rows[i] < samples.front() || word.rows[i] > samples.back();
      return (i == 0 || i == count - 1) && fits(word, i, samples, inputs, at_an_end);
    };
    if (is_sum(word.text) && fits_all(0)) refuse(word, 0);
    if (is_sum(word.text) && fits_all(count - 1)) refuse(word, count - 1);

    // Each group may have such a row, below it or above it. All of them must fit, since among many
    // rows of a category some would by chance.
    const auto samples_above = [&](std::size_t i) {
      return std::lower_bound(samples.begin(), samples.end(), i < count ? word.rows[i] : rows_);
    };
    std::size_t largest = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const auto fits_group = [&](std::span<const std::size_t> group) {
        if (!fits(word, i, group, inputs, false)) return false;
        largest = (std::max)(largest, group.size());
        return true;
      };
      const auto start = i == 0 ? samples.begin() : samples_above(i - 1);
      const bool above = fits_group({start, samples_above(i)});
      const bool below = fits_group({samples_above(i), samples_above(i + 1)});
      const bool all = (i == 0 || i == count - 1) && fits_group(samples);
      if (!above && !below && !all) return;
    }
    if (largest > 1) refuse(word, 0);  // to equal one other row is no sign
  }

  // Whether the word's row `i` is what it says of `others`. A total may have the mean of a column
  // that cannot be added up. If `may_exceed`, it may also count rows that have since been removed.
  LAMINA_RARE bool fits(const Word& word, std::size_t i, std::span<const std::size_t> others,
                        std::span<const double> inputs, bool may_exceed) const {
    if (others.empty()) return false;
    const std::size_t width = layout_.inputs().size();
    const auto count = static_cast<double>(others.size());
    bool is_telling = false;
    for (std::size_t column = 0; column < width; ++column) {
      const double value = inputs[word.rows[i] * width + column];
      // Unless they are whole numbers, the others were rounded too.
      const double unit = word.units[i * width + column];
      const double slack = unit < 1 ? unit : unit / 2;
      std::vector<double> values;
      double sum = 0;
      for (const std::size_t row : others) sum += values.emplace_back(inputs[row * width + column]);

      if (is_sum(word.text)) {
        const bool exceeds = may_exceed && sum != 0 && value / sum > 1;
        if (exceeds || std::abs(value - sum) <= (std::max)(slack, 0.01 * std::abs(sum))) {
          is_telling = is_telling || value != 0;
        } else if (std::abs(value - sum / count) > slack) {
          return false;
        }
        continue;
      }
      double expected = word.text == "count" ? count : sum / count;
      if (word.text == "median") expected = median_of(values);
      if (std::abs(value - expected) > slack + 1e-12 * std::abs(expected)) return false;
      is_telling = is_telling || value != 0;
    }
    return is_telling;
  }

  LAMINA_RARE static double median_of(std::vector<double>& values) {
    std::sort(values.begin(), values.end());
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  }

  LAMINA_RARE [[noreturn]] void refuse(const Word& word, std::size_t i) const {
    fail(layout_.place(word.lines[i], word.column),
         "the row seems to sum up the others. Remove it, or if it is a sample, set check_totals "
         "to false");
  }

  const CsvLayout& layout_;
  char mark_;
  std::vector<std::size_t> columns_;  // those that may hold such a word
  std::vector<Word> words_;           // in the order of their first rows
  std::size_t rows_ = 0;
};

}  // namespace lamina::detail
