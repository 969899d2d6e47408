// Works out which columns of a CSV table are inputs, labels or left out, and steps through the rows
// that are samples. A `CsvRows` is a cursor over the file's rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/csv/csv_header.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr auto missing_value = " is a missing value. Fill it in, or remove the row";

// Combines a table's header with the user's `label`, `inputs` and `skip`. Every column index here
// is the index of a cell in a row of the file. The positions in the options count differently,
// since they ignore the empty columns that spreadsheets add: in ",,x,y", position 0 is cell 2.
LAMINA_LAZY class CsvLayout {
 public:
  std::string file;
  CsvHeader header;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> labels;
  // This has the inputs and the labels together, in the order of the file.
  std::vector<std::size_t> used;
  std::vector<std::size_t> left_out;

  CsvLayout(const CsvRows& rows, const CsvOptions& options, const CsvRequest& request)
      : file(rows.name()), header(find_header(rows, options, request)) {
    CsvRows first = rows;
    if (!next(first)) refuse("there are no rows under this header");
    find_columns(first);
    std::set<std::size_t> unassigned{columns_.begin(), columns_.end()};
    labels = take(options.label, unassigned, options);
    inputs = take(options.inputs, unassigned, options);
    left_out = take(options.skip, unassigned, options);
    // pandas and R write an index of row numbers or names as a first column with no name, and that
    // is not an input. A column that starts with a value such as 0.5 is not taken for an index.
    const bool is_real = is_number(first.cell(0)) && first.cell(0).find('.') != std::string::npos;
    const bool has_index = !header.names.empty() && header.names[0].empty() && !is_real;
    for (const std::size_t column : unassigned) {
      const bool is_input = options.inputs.all.empty() && (column > 0 || !has_index);
      (is_input ? inputs : left_out).push_back(column);
    }
    used = inputs;
    used.insert(used.end(), labels.begin(), labels.end());
    std::sort(used.begin(), used.end());
    if (inputs.size() != request.input_size) {
      refuse(text("the input needs ", request.input_size, " columns, but there are ", inputs.size(),
                  header.names.empty() ? "" : ": ", listed_in_quotes(names_of(inputs)),
                  ". Choose them with skip or inputs", label_hint(options)));
    }
  }

  // Moves `rows` to the next sample, past the header, comments and rows of empty cells. Returns
  // false if there is none.
  //
  // A file with no labels is read for prediction, and the user matches predictions to rows by their
  // order. A row of empty cells above a sample is then an error, since skipping it would shift all
  // the later predictions.
  bool next(CsvRows& rows) const {
    std::size_t empty_line = 0;
    while (rows.next()) {
      if (rows.line() < header.line + (header.names.empty() ? 0 : 1)) continue;
      // In a table of one column, "####" is a spreadsheet's missing value and not a comment.
      if (rows.is_comment() && !(columns_.size() == 1 && means_missing(rows.cell(0)))) continue;
      if (rows.filled_width() == 0) {
        if (empty_line == 0) empty_line = rows.line();
        continue;
      }
      const bool is_missing = empty_line > 0 && labels.empty() && !inputs.empty();
      if (is_missing) fail(location(empty_line, inputs[0]), in_quotes(""), missing_value);
      if (!columns_.empty()) check_width(rows);
      return true;
    }
    return false;
  }

  // Returns the names of these columns, or an empty list if there is no header.
  std::vector<std::string> names_of(const std::vector<std::size_t>& columns) const {
    std::vector<std::string> names;
    for (const std::size_t column : columns) {
      if (!header.names.empty()) names.push_back(header.names[column]);
    }
    return names;
  }

  // Returns the start of an error about a cell, such as `iris.csv, line 3, column 2 ("width"): `.
  std::string location(std::size_t line, std::size_t column) const {
    const bool named = column < header.names.size() && !header.names[column].empty();
    return text(file, ", line ", line, ", column ", column + 1,
                named ? " (" + in_quotes(header.names[column]) + ')' : "", ": ");
  }

  // Throws an Error that names the file and the first line of the table.
  [[noreturn]] void refuse(std::string_view cause) const {
    fail(file, ", line ", header.line, ": ", cause);
  }

 private:
  // Finds which cells are columns of the table, given its first sample. Spreadsheets add empty
  // columns on either side. With a header, any column with no name and no value is dropped. Without
  // one, only those on either side are, since a gap between values is a missing value.
  void find_columns(const CsvRows& first) {
    const std::vector<std::string>& names = header.names;
    for (std::size_t at = 0; at < (names.empty() ? first.filled_width() : names.size()); ++at) {
      const bool is_expected = names.empty() ? !columns_.empty() : !names[at].empty();
      if (!is_expected && first.cell(at).empty()) continue;
      columns_.push_back(at);
      if (!names.empty()) by_name_[normalized_name(names[at])].push_back(at);
    }
    check_width(first);
  }

  // Throws if a row ends early, or has a value outside the table's columns. Such a row has lost or
  // gained a separator, so its values are in the wrong columns.
  void check_width(const CsvRows& row) const {
    if (row.width() <= columns_.back()) {
      fail(location(row.line(), row.width()), "the row ends early: line ", header.line, " has ",
           columns_.back() + 1, " cells, and this has ", row.width());
    }
    const bool has_gaps = columns_.back() >= columns_.size();
    for (std::size_t at = has_gaps ? 0 : columns_.size(); at < row.filled_width(); ++at) {
      if (row.cell(at).empty() || std::binary_search(columns_.begin(), columns_.end(), at))
        continue;
      fail(location(row.line(), at), in_quotes(row.cell(at)), " is in no column of line ",
           header.line, ". A cell that holds the separator needs quotes");
    }
  }

  // Returns the index of a column that the options give by name or position. Names are compared
  // without regard to case and spacing, and if several match, the exact spelling decides.
  std::size_t find(const CsvColumn& wanted) const {
    const Index count = std::ssize(columns_);
    if (!wanted.name) {
      if (wanted.position < -count || wanted.position >= count) {
        refuse(text("there are ", count, " columns, so none at position ", wanted.position));
      }
      return columns_[to_size((wanted.position + count) % count)];
    }
    const auto found = by_name_.find(normalized_name(*wanted.name));
    if (found == by_name_.end()) {
      refuse(text("there is no column ", in_quotes(*wanted.name), " among ",
                  listed_in_quotes(names_of(columns_))));
    }
    std::vector<std::size_t> alike = found->second;
    if (alike.size() > 1) {
      std::erase_if(alike, [&](std::size_t at) { return header.names[at] != *wanted.name; });
    }
    if (alike.size() != 1) {
      refuse("several columns are called " + in_quotes(*wanted.name) + ". Use a position");
    }
    return alike.front();
  }

  // Returns the indices of the columns in `list`, and removes them from `unassigned`. Throws if one
  // has been assigned already.
  std::vector<std::size_t> take(const CsvColumns& list, std::set<std::size_t>& unassigned,
                                const CsvOptions& options) const {
    std::vector<std::size_t> found;
    for (const CsvColumn& wanted : list.all) {
      if (unassigned.erase(found.emplace_back(find(wanted))) == 1) continue;
      fail(location(header.line, found.back()), "it is twice among label, inputs and skip",
           found.back() == columns_.back() ? label_hint(options) : "");
    }
    return found;
  }

  // These are the indices of the cells that are columns of the table, in increasing order.
  std::vector<std::size_t> columns_;
  // This maps the normal form of a name to the columns that have it.
  std::map<std::string, std::vector<std::size_t>> by_name_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
