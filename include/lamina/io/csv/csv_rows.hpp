// Reads the rows of a CSV file as spreadsheets, pandas, NumPy and R write them. This file
// recognises numbers, missing values and comment lines, and detects the separator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/csv/csv_text.hpp"
#include "lamina/io/file/text_file.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether a cell is one of the things that programs write for a missing value. Besides
// markers such as NA, those are a spreadsheet's errors. Excel shows a failed formula as #N/A,
// #DIV/0! or #WERT!, depending on the user's language, and LibreOffice as Err:502 or similar. A
// number that is too wide for its column is shown as ####.
LAMINA_LAZY bool means_missing(std::string_view cell) {
  if (is_one_of(cell, {"", "?", "NA", "N/A", "n/a", "#n/a", "#NA", "#NV", "<NA>"})) return true;
  if (is_one_of(cell, {"NaN", "nan", "NULL", "null", "#GETTING_DATA"})) return true;
  if (cell.size() < 3 || cell.front() != '#') return cell.starts_with("Err:5");
  // Errors are recognised by their form, so that any language works. They have no spaces or small
  // letters, which tells them from a comment such as "# really?". The exception is "#N/A N/A".
  const auto is_prose = [](char byte) { return byte == ' ' || (byte >= 'a' && byte <= 'z'); };
  if (std::any_of(cell.begin(), cell.end(), is_prose)) return cell.starts_with("#N/A ");
  const bool is_like_na = cell.size() <= 6 && cell.find('/') != std::string_view::npos;
  return is_like_na || cell.back() == '!' || cell.back() == '?' || cell.ends_with("###");
}

// Parses a trimmed cell as a number with the given decimal mark, and returns whether it is one.
// Thousands may be separated by the other mark, a space or an apostrophe, so with ',' as the mark,
// "1.234,5" and "1 234,5" are both 1234.5. TRUE and FALSE are read as 1 and 0.
LAMINA_LAZY bool read_number(std::string_view cell, char decimal_mark, double& number) {
  if (decimal_mark == '.' && parse_cell(cell, number)) return true;
  number = is_one_of(cell, {"TRUE", "True", "true"}) ? 1 : 0;
  if (number == 1 || is_one_of(cell, {"FALSE", "False", "false"})) return true;
  // The rest of this function rewrites the cell in plain form, as in "-1234.5", and parses that.
  // Its UTF-8 sequences are a minus sign, two no-break spaces and a curly apostrophe.
  const auto take = [&](std::initializer_list<std::string_view> tokens) {
    const std::size_t before = cell.size();
    for (const std::string_view token : tokens) {
      if (cell.size() == before && cell.starts_with(token)) cell.remove_prefix(token.size());
    }
    return cell.size() < before;
  };
  std::string plain = take({"-", "\xE2\x88\x92"}) ? "-" : "";
  if (plain.empty() && take({"+"})) plain = "+";
  const auto take_digits = [&] {
    const std::string_view digits = cell.substr(0, cell.find_first_not_of("0123456789"));
    plain += digits;
    cell.remove_prefix(digits.size());
    return digits;
  };
  const std::string_view leading = take_digits();
  const bool may_be_grouped = !leading.empty() && leading.size() <= 3 && leading.front() != '0';
  while (may_be_grouped && take({decimal_mark == '.' ? "," : ".", " ", "'", "\xC2\xA0",
                                 "\xE2\x80\xAF", "\xE2\x80\x99"})) {
    if (take_digits().size() != 3) return false;
  }
  if (take({{&decimal_mark, 1}})) plain += '.';
  return cell.find('.') == std::string_view::npos && parse_cell(plain += cell, number);
}

// Returns whether a cell is a number with either decimal mark.
LAMINA_LAZY bool is_number(std::string_view cell) {
  double ignored = 0;
  return read_number(cell, '.', ignored) || read_number(cell, ',', ignored);
}

// Iterates over the lines that are not blank, and holds the cells of the current one. The text must
// outlive it. A copy has its own position, which is how callers look ahead or start again.
class CsvRows : public CsvReader {
 public:
  using CsvReader::CsvReader;

  // Moves to the next row. Returns false at the end of the text.
  LAMINA_LAZY bool next() {
    while (CsvReader::next(cells_)) {
      filled_width_ = cells_.size();
      while (filled_width_ > 0 && cell(filled_width_ - 1).empty()) --filled_width_;
      if (width() > 1 || !trimmed(record()).empty()) return true;
    }
    return false;
  }

  // Returns whether the row is a comment. A leading '#' is not enough, since a cell of data may
  // start with one too, as in "#N/A,2,3" or "#1,2,3". The line must also be a single cell, or start
  // with "# " and have no numbers. If spaces are the separator, it must either start with "# " or
  // have no numbers.
  LAMINA_LAZY bool is_comment() const {
    const std::string_view first = cell(0);
    if (!first.starts_with('#')) return false;
    if (means_missing(first) && !first.starts_with("##")) return false;
    if (separator() == ' ') return first == "#" || count(is_number) == 0;
    return width() == 1 || (first.starts_with("# ") && count(is_number) == 0);
  }

  // Returns the number of cells in the row.
  std::size_t width() const { return cells_.size(); }
  // Returns the number of cells up to and including the last one that is not empty.
  std::size_t filled_width() const { return filled_width_; }

  // Returns a cell without the white space around it. A cell past the end of the row is empty.
  std::string_view cell(std::size_t column) const {
    return column < cells_.size() ? trimmed(cells_[column]) : std::string_view{};
  }

  // Counts the cells that are not empty and, if a predicate is given, satisfy it.
  std::size_t count(bool (*passes)(std::string_view) = nullptr) const {
    std::size_t found = 0;
    for (std::size_t column = 0; column < filled_width_; ++column) {
      if (!cell(column).empty() && (passes == nullptr || passes(cell(column)))) ++found;
    }
    return found;
  }

 private:
  std::vector<std::string> cells_;
  std::size_t filled_width_ = 0;
};

// Scores how well the separator of `rows` fits the first 200 rows. Scores compare as pairs. The
// first element measures the numbers that splitting gives: "1,5;2,5" gives two numbers with ';' and
// with ',', but "1.5;2.5" gives none with ','. If there are no numbers, the second element counts
// the splits.
//
// Spaces also occur in text and between thousands, so they score at most 1 for a row, whereas other
// separators score 2 for each number. Spaces score nothing if only one column is needed and some
// line has no space, so that a column with "999" and "1 000" stays whole.
LAMINA_LAZY std::pair<std::size_t, std::size_t> separator_score(CsvRows rows, std::size_t needed) {
  const bool is_space = rows.separator() == ' ';
  std::size_t numbers = 0;
  std::size_t splits = 0;
  try {
    for (int row = 0; row < 200 && rows.next(); ++row) {
      if (rows.is_comment()) continue;
      const bool is_one_cell = rows.width() == 1 && !rows.record().starts_with('"');
      if (is_space && needed == 1 && is_one_cell) return {};
      const bool is_table = rows.width() > 1 && !rows.record().starts_with("# ");
      const std::size_t found = is_table ? rows.count(is_number) : 0;
      numbers += is_space ? (std::min)(found, std::size_t{1}) : 2 * found;
      splits += rows.width() - 1;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The file's quotes do not fit this separator. If it still wins, reading reports the error.
  }
  return {numbers, numbers > 0 || is_space ? 0 : splits};
}

// Chooses the separator, and returns a reader that is positioned before the first row. `needed` is
// the number of columns that the caller will use.
LAMINA_LAZY CsvRows rows_of_table(std::string_view contents, const std::string& name,
                                  const CsvOptions& options, std::size_t needed) {
  // Excel can state the separator in a first line such as "sep=;", which it may quote or pad.
  const std::string_view start = contents.substr(contents.starts_with('"') ? 1 : 0, 5);
  const bool has_sep_line =
      normalized_name(start.substr(0, 4)) == "sep=" && start.find_first_of(",;|\t: ") == 4;
  const auto split_at = [&](char separator) {
    CsvRows rows{contents, name, separator};
    Index line = (std::max)(options.first_line, Index{has_sep_line ? 2 : 1});
    while (line > 1 && rows.skip_line()) --line;
    return rows;
  };
  if (options.separator != 0) return split_at(options.separator);
  if (has_sep_line) return split_at(start[4]);

  // The earlier separator wins a tie. The comma comes late because it may be a decimal mark, as in
  // "1,5;2,5".
  char best = ',';
  std::pair<std::size_t, std::size_t> best_score;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const auto score = separator_score(split_at(separator), needed);
    if (score <= best_score) continue;
    best = separator;
    best_score = score;
  }
  return split_at(best);
}

}  // namespace lamina::inline LAMINA_ISA::detail
