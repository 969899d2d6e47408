// The rows of a table as people save it, and what their cells look like.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/csv/csv_text.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::detail {

// What a spreadsheet shows for a formula that failed, as #DIV/0!, #NAME? and #WERT!, or for a
// number that is wider than its column.
LAMINA_RARE bool is_sheet_error(std::string_view cell) {
  if (cell.starts_with("Err:5")) return true;
  if (cell.size() < 3 || cell.front() != '#') return false;
  if (cell.find_first_not_of('#') == std::string_view::npos) return true;
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  return (cell.back() == '!' || cell.back() == '?') &&
         std::none_of(cell.begin(), cell.end(), is_small);
}

// What programs write for a value that is missing.
LAMINA_RARE bool means_missing(std::string_view cell) {
  return is_sheet_error(cell) ||
         is_one_of(cell, {"", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "#N/D", "#NV", "<NA>", "NaN",
                          "nan", "NULL", "null"});
}

// Returns whether a trimmed cell is a number with this decimal mark. The other mark, a space or an
// apostrophe may part its thousands.
LAMINA_LAZY bool read_number(std::string_view cell, char mark, double& number) {
  if (mark == '.' && parse_cell(cell, number)) return true;
  const bool is_true = is_one_of(cell, {"TRUE", "True", "true"});
  if (is_true || is_one_of(cell, {"FALSE", "False", "false"})) {
    number = is_true ? 1 : 0;
    return true;
  }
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
  while (may_be_grouped &&
         take({mark == '.' ? "," : ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"})) {
    if (take_digits().size() != 3) return false;
  }
  if (take({{&mark, 1}})) plain += '.';
  return cell.find('.') == std::string_view::npos && parse_cell(plain += cell, number);
}

// With either decimal mark.
LAMINA_LAZY bool is_number(std::string_view cell) {
  double ignored = 0;
  return read_number(cell, '.', ignored) || read_number(cell, ',', ignored);
}

// The rows that are not blank, of text that must outlive it. A copy reads on by itself.
class CsvRows {
 public:
  LAMINA_LAZY CsvRows(std::string_view contents, const std::string& name, char separator)
      : reader_(contents, name, separator), name_(name), separator_(separator) {}

  // Returns false at the end.
  LAMINA_LAZY bool next_or_comment() {
    while (reader_.next(cells_)) {
      filled_width_ = cells_.size();
      while (filled_width_ > 0 && cell(filled_width_ - 1).empty()) --filled_width_;
      if (filled_width_ > 0) return true;
    }
    return false;
  }

  LAMINA_LAZY bool next() {
    while (next_or_comment()) {
      if (!is_comment()) return true;
    }
    return false;
  }

  // A cell may start with a hash too, as "#N/A" and "#1" do.
  LAMINA_LAZY bool is_comment() const {
    const std::string_view first = cell(0);
    return first.starts_with('#') &&
           (width() == 1 || (first.starts_with("# ") && count(is_number) == 0));
  }

  // The number of cells, and the number up to the last that is not empty.
  std::size_t width() const { return cells_.size(); }
  std::size_t filled_width() const { return filled_width_; }

  std::string_view cell(std::size_t column) const {
    return column < cells_.size() ? trimmed(cells_[column]) : std::string_view{};
  }

  // How many of the cells that are not empty pass a test.
  std::size_t count(bool (*passes)(std::string_view)) const {
    std::size_t found = 0;
    for (std::size_t column = 0; column < filled_width_; ++column) {
      if (!cell(column).empty() && passes(cell(column))) ++found;
    }
    return found;
  }

  std::size_t line() const { return reader_.line(); }
  const std::string& name() const { return name_; }
  char separator() const { return separator_; }

  LAMINA_RARE [[noreturn]] void refuse(std::string_view cause) const { reader_.refuse(cause); }

 private:
  CsvReader reader_;
  std::string name_;
  char separator_;
  std::vector<std::string> cells_;
  std::size_t filled_width_ = 0;
};

// The one that gives the most numbers in the first rows, or with no numbers the most cells. The
// comma loses a tie, since it may be a decimal mark.
LAMINA_RARE char likeliest_separator(std::string_view contents) {
  char best = ',';
  std::pair<std::size_t, std::size_t> best_score;
  for (const char separator : {'\t', ';', '|', ','}) {
    std::size_t numbers = 0;
    std::size_t splits = 0;
    try {
      CsvRows rows{contents, "", separator};
      for (int row = 0; row < 200 && rows.next(); ++row) {
        if (rows.width() > 1) numbers += rows.count(is_number);
        splits += rows.width() - 1;
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The quotes do not fit this separator. If it wins even so, reading reports them.
    }
    const std::pair score{numbers, numbers > 0 ? 0 : splits};
    if (score <= best_score) continue;
    best = separator;
    best_score = score;
  }
  return best;
}

// Lines that are not to be read are overwritten with spaces, so that the rest keep their numbers.
LAMINA_RARE CsvRows rows_of_table(std::string& contents, const std::string& name,
                                  const CsvOptions& options) {
  if (options.first_line < 1) fail(name, ": first_line counts from 1, not ", options.first_line);
  if (options.decimal != 0 && options.decimal != '.' && options.decimal != ',') {
    fail(name, ": decimal must be '.' or ','");
  }
  char separator = options.separator;
  Index first_line = options.first_line;
  // Excel's own line, which it may quote or pad.
  const std::size_t quotes = contents.starts_with('"') ? 1 : 0;
  const std::string start = contents.substr(quotes, 5);
  if (start.size() == 5 && folded(start.substr(0, 4)) == "sep=" &&
      start.find_first_of(",;|\t: ") == 4) {
    if (separator == 0) separator = start[4];
    first_line = (std::max)(first_line, Index{2});
  }
  for (std::size_t at = 0; at < contents.size() && first_line > 1; ++at) {
    const bool ends = contents[at] == '\n' || (contents[at] == '\r' && contents[at + 1] != '\n');
    contents[at] = ends ? '\n' : ' ';
    if (ends) --first_line;
  }
  return {contents, name, separator != 0 ? separator : likeliest_separator(contents)};
}

}  // namespace lamina::detail
