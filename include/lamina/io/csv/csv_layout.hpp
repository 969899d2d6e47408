// Where a table starts in a CSV file, and which of its columns are wanted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/io/class_numbers.hpp"
#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/csv/csv_rows.hpp"

namespace lamina::detail {

// Columns are numbered as the file's cells are. Only a header or a comment shows that what is above
// it is a title, so a damaged first row is never taken for one.
class CsvLayout {
 public:
  // Leaves `rows` at the first row of data.
  LAMINA_RARE CsvLayout(CsvRows& rows, const CsvOptions& options, std::size_t input_size,
                        std::size_t label_size)
      : name_(rows.name()), label_is_default_(options.label.is_default) {
    if (options.label.all.size() != label_size) {
      fail(name_, ": the target needs ", label_size, " columns in label, but it has ",
           options.label.all.size());
    }
    find_start(rows, options, input_size, input_size + label_size);
    find_columns(rows);
    first_row_ = rows.line();

    std::vector<bool> taken(present_.size());
    labels_ = resolve(options.label, taken);
    inputs_ = resolve(options.inputs, taken);
    resolve(options.skip, taken);
    for (const std::size_t column : columns_) {
      if (options.inputs.all.empty() && !taken[column]) inputs_.push_back(column);
    }
    if (inputs_.size() != input_size) {
      refuse_start(text("the input needs ", input_size, " columns, but there are ", inputs_.size(),
                        header_.empty() ? "" : ": " + listed_in_quotes(input_names()),
                        ". Choose them with skip or inputs", about_label()));
    }
    if (options.header || !header_.empty()) return;
    // A sample may well start with 0 and 1, so with few inputs the label has to count on.
    inputs_count_ = counts_from_zero(rows, inputs_);
    std::vector<std::size_t> used = inputs_;
    used.insert(used.end(), labels_.begin(), labels_.end());
    std::sort(used.begin(), used.end());
    if ((inputs_count_ && input_size > 2) || counts_from_zero(rows, used)) refuse_as_unclear();
  }

  const std::vector<std::size_t>& inputs() const { return inputs_; }
  const std::vector<std::size_t>& labels() const { return labels_; }
  // Empty if there is no header.
  const std::vector<std::string>& header() const { return header_; }
  std::size_t first_row() const { return first_row_; }  // its line
  bool header_is_guessed() const { return guessed_; }
  // In a first row that is taken for data.
  bool inputs_count_from_zero() const { return inputs_count_; }

  LAMINA_RARE std::vector<std::string> input_names() const {
    std::vector<std::string> names;
    for (const std::size_t column : inputs_) {
      if (!header_.empty()) names.push_back(header_[column]);
    }
    return names;
  }

  // A row of another width has lost a separator or gained one, and its cells have moved.
  LAMINA_LAZY void check_width(const CsvRows& row) const {
    if (row.width() < present_.size()) {
      refuse(row, row.width(),
             text("the row ends early: line ", start_, " has ", present_.size(),
                  " cells, and this has ", row.width()));
    }
    for (std::size_t column = 0; column < row.filled_width(); ++column) {
      if ((column < present_.size() && present_[column]) || row.cell(column).empty()) continue;
      refuse(row, column,
             text(in_quotes(row.cell(column)), " is in no column of line ", start_,
                  ". A cell that holds the separator needs quotes"));
    }
  }

  LAMINA_RARE std::string place(std::size_t line, std::size_t column) const {
    const bool named = column < header_.size() && !header_[column].empty();
    return text(name_, ", line ", line, ", column ", column + 1,
                named ? " (" + in_quotes(header_[column]) + ')' : "", ": ");
  }

  LAMINA_RARE [[noreturn]] void refuse(const CsvRows& row, std::size_t column,
                                       std::string_view cause) const {
    fail(place(row.line(), column), cause);
  }

  LAMINA_RARE [[noreturn]] void refuse_as_unclear() const {
    refuse_start("it could be a header or data. Set header to true or false");
  }

 private:
  LAMINA_RARE std::string_view about_label() const {
    if (!label_is_default_) return {};
    return ". The last column was taken as the label: set label to choose another, or if the file "
           "has none, use load_csv_inputs";
  }

  LAMINA_RARE static std::vector<std::string> names_in(const CsvOptions& options) {
    std::vector<std::string> names;
    for (const CsvColumns* list : {&options.label, &options.inputs, &options.skip}) {
      for (const CsvColumn& column : list->all) {
        if (column.name) names.push_back(folded(*column.name));
      }
    }
    std::sort(names.begin(), names.end());
    return names;
  }

  // NumPy writes its header as a comment.
  LAMINA_RARE static std::string uncommented(std::string_view cell) {
    return folded(cell.starts_with("# ") ? cell.substr(2) : cell);
  }

  LAMINA_RARE static bool has_any(const CsvRows& row, const std::vector<std::string>& names) {
    for (std::size_t column = 0; column < row.filled_width(); ++column) {
      for (const std::string& name : {folded(row.cell(column)), uncommented(row.cell(column))}) {
        if (std::binary_search(names.begin(), names.end(), name)) return true;
      }
    }
    return false;
  }

  // The table starts at the first row with enough cells, or at a later one with the wanted names.
  LAMINA_RARE void find_start(CsvRows& rows, const CsvOptions& options, std::size_t input_size,
                              std::size_t needed) {
    const std::vector<std::string> names = names_in(options);
    if (!names.empty() && !options.header.value_or(true)) {
      fail(name_, ": with no header, columns must be chosen by position");
    }
    guessed_ = names.empty() && !options.header;
    std::size_t most = 0;
    std::string title;  // why the first narrow row is not data
    while (rows.next_or_comment()) {
      const std::size_t filled = rows.count([](std::string_view) { return true; });
      const bool wide = filled >= needed;
      if (wide && (names.empty() ? options.header.value_or(false) : has_any(rows, names))) {
        take_header(rows);
        return;
      }
      if (rows.is_comment()) continue;
      most = (std::max)(most, filled);
      if (!wide) {
        if (title.empty()) title = narrow(rows, filled, needed);
        continue;
      }
      const bool is_text = rows.count(is_number) == 0 && rows.count(means_missing) < input_size;
      if (!names.empty()) {
        if (rows.count(is_number) >= input_size) break;
        take_header(rows);  // for the error, unless a later row has the names
      } else if (guessed_ && is_text) {
        take_header(rows);
        return;
      } else {
        if (!title.empty()) throw Error(title);
        start_ = rows.line();
        return;
      }
    }
    if (most == 0) fail(name_, ": it has no rows");
    if (most < needed) {
      fail(name_, needed == input_size ? ": the input needs " : ": the input and the target need ",
           needed, " columns, but no row has more than ", most, " cells, split at ",
           rows.separator() == '\t' ? "tabs" : in_quotes(text(rows.separator())), about_label());
    }
    fail(name_, ": no row above its data has the name ", in_quotes(names.front()),
         header_.empty() ? "" : text(". Line ", start_, " has ", listed_in_quotes(header_)));
  }

  LAMINA_RARE std::string narrow(const CsvRows& row, std::size_t filled, std::size_t needed) const {
    std::size_t column = 0;
    while (!row.cell(column).empty()) ++column;
    return text(place(row.line(), column), "it is empty: the row has ", filled, " of the ", needed,
                " cells needed. If it is a title above a table with no header, set first_line");
  }

  LAMINA_RARE void take_header(const CsvRows& row) {
    start_ = row.line();
    header_.clear();
    for (std::size_t at = 0; at < row.filled_width(); ++at) header_.emplace_back(row.cell(at));
  }

  // Spreadsheets add empty columns on either side. Under a header they can be between others too.
  LAMINA_RARE void find_columns(CsvRows& rows) {
    if (!header_.empty() && !rows.next()) refuse_start("there are no rows under this header");
    present_.resize(header_.empty() ? rows.filled_width() : header_.size());
    for (std::size_t column = 0; column < present_.size(); ++column) {
      const bool expected = header_.empty() ? !columns_.empty() : !header_[column].empty();
      present_[column] = expected || !rows.cell(column).empty();
      if (!present_[column]) continue;
      columns_.push_back(column);
      if (header_.empty()) continue;
      const std::string name = folded(header_[column]);
      by_name_[name].push_back(column);
      if (header_[column].starts_with("# ")) by_name_[uncommented(name)].push_back(column);
    }
    check_width(rows);
  }

  LAMINA_RARE std::size_t find(const CsvColumn& wanted) const {
    const Index count = std::ssize(columns_);
    if (!wanted.name) {
      if (wanted.position < -count || wanted.position >= count) {
        refuse_start(text("there are ", count, " columns, so none at position ", wanted.position));
      }
      return columns_[to_size((wanted.position + count) % count)];
    }
    const auto found = by_name_.find(folded(*wanted.name));
    if (found == by_name_.end()) {
      refuse_start(text("there is no column ", in_quotes(*wanted.name), " among ",
                        listed_in_quotes(header_)));
    }
    std::vector<std::size_t> alike = found->second;
    if (alike.size() > 1) {
      std::erase_if(alike, [&](std::size_t column) { return header_[column] != *wanted.name; });
    }
    if (alike.size() != 1) {
      refuse_start("several columns are called " + in_quotes(*wanted.name) + ". Use a position");
    }
    return alike.front();
  }

  LAMINA_RARE std::vector<std::size_t> resolve(const CsvColumns& list,
                                               std::vector<bool>& taken) const {
    std::vector<std::size_t> found;
    for (const CsvColumn& wanted : list.all) {
      const std::size_t column = found.emplace_back(find(wanted));
      if (taken[column]) {
        fail(place(start_, column), "it is twice among label, inputs and skip",
             column == columns_.back() ? about_label() : "");
      }
      taken[column] = true;
    }
    return found;
  }

  // As the names that pandas gives to columns that have none.
  LAMINA_RARE static bool counts_from_zero(const CsvRows& row,
                                           const std::vector<std::size_t>& columns) {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = row.cell(columns[i]);
      if (cell != text(i) && cell != text(columns[i])) return false;
    }
    return true;
  }

  LAMINA_RARE [[noreturn]] void refuse_start(std::string_view cause) const {
    fail(name_, ", line ", start_, ": ", cause);
  }

  std::string name_;
  bool label_is_default_;
  std::size_t start_ = 0;  // the line of the header, or else of the first row
  std::size_t first_row_ = 0;
  bool guessed_ = false;
  bool inputs_count_ = false;
  std::vector<std::string> header_;
  std::vector<bool> present_;         // for each cell of a row, whether it is in a column
  std::vector<std::size_t> columns_;  // those that are
  std::map<std::string, std::vector<std::size_t>> by_name_;
  std::vector<std::size_t> inputs_;
  std::vector<std::size_t> labels_;
};

}  // namespace lamina::detail
