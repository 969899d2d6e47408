// Finds the line on which the table of a CSV file starts, and the names of its columns. The table
// may have titles and comments above it, and its header may be missing or be a comment:
//
//   Sales in 2024       a title, which has too few cells to be a row of the table
//   # from the shop     a comment
//   width,height,kind   the header, which has enough cells and no numbers
//   1.5,2.5,large       the first sample
//
// A header that is made of numbers looks like a sample at this stage. `read_csv` checks for that
// once it has seen all the rows.
//
// A `CsvRows` is a cursor over the file's rows, and copying it is how the code looks ahead. Its
// `width()` is the number of cells in the current row, and `count()` is the number that are not
// empty. Names are compared through `normalized_name`, which ignores case and spacing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/class_numbers.hpp"
#include "lamina/io/csv/csv_rows.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Describes what the template arguments of `load_csv` need from a table.
struct CsvRequest {
  // These are the numbers of input columns and of label columns.
  std::size_t input_size = 0;
  std::size_t label_size = 0;
  // This is true if the label is a class, and false for a regression or if there is no label.
  bool has_classes = false;
  // This is the largest magnitude that the data set's element type can hold.
  double largest = 0;
};

struct CsvHeader {
  // This is the line of the header, or of the first sample if there is no header.
  std::size_t line = 0;
  // There is a name for each cell of a row, or none at all if there is no header.
  std::vector<std::string> names{};
  // This is true if the presence or absence of a header is only a guess, which later checks may
  // doubt.
  bool is_guessed = false;
};

inline constexpr auto ambiguous_header =
    "it could be a header or data. Set header to true or false";

// Returns a sentence to add to an error if the user did not choose the label's column.
inline std::string_view label_hint(const CsvOptions& options) {
  if (!options.label.is_default) return {};
  return ". The last column was taken as the label: set label to choose another, or if the file "
         "has none, use load_csv_inputs";
}

// Returns whether a row with numbers is a header from pandas, which leaves the cell above its index
// column empty. Either the names must be pandas' defaults, as in ",0,1,2", or the index below must
// start at 0. Throws if the first cell is empty and neither holds, since the row could then be a
// sample with a missing value.
LAMINA_LAZY bool is_header_above_index(const CsvRows& row) {
  CsvRows below = row;
  if (!row.cell(0).empty() || !below.next() || below.cell(0).empty()) return false;
  const std::size_t last = row.count(is_number);
  const bool counts = last > 1 && row.cell(1) == "0" && row.cell(last) == text(last - 1);
  if (!counts && below.cell(0) != "0") row.refuse(ambiguous_header);
  return true;
}

// Makes a header of the cells of `row`.
LAMINA_LAZY CsvHeader header_from_row(const CsvRows& row, bool is_guessed = false) {
  CsvHeader header{.line = row.line(), .is_guessed = is_guessed};
  for (std::size_t at = 0; at < row.width(); ++at) header.names.emplace_back(row.cell(at));
  // R writes no cell above its column of row names, and a table that pandas prints has only spaces
  // there. The rows then have one more cell than the header, which gets an empty first name:
  //
  //   "x","y"
  //   "1",0.5,0.7
  //
  // If the separator is a comma, an extra cell could also come from a decimal comma, so the row's
  // name must be in quotes.
  CsvRows below = row;
  if (!below.next() || below.filled_width() != row.width() + 1) return header;
  const bool is_name = !is_number(below.cell(0)) || is_one_of(below.cell(0), {"0", "1"});
  const bool has_row_names = row.separator() != ',' && (is_name || row.record().starts_with(' '));
  if (has_row_names || below.record().starts_with('"')) header.names.emplace(header.names.begin());
  return header;
}

// Returns the column names in a comment, or none unless it has one for each cell of `row`, the
// first sample. NumPy's `savetxt` writes its header as a comment, such as "# x,y,label", and people
// often put commas in it even though the rows have spaces.
LAMINA_LAZY std::vector<std::string> names_in_comment(std::string_view comment,
                                                      const CsvRows& row) {
  if (row.width() == 1 && !comment.starts_with("# ")) return {};
  char separator = row.width() == 1 ? ' ' : row.separator();
  if (separator == ' ' && comment.find(',') != std::string_view::npos) separator = ',';
  // In "# of rooms,price" the '#' is part of the first name.
  if (comment.starts_with('#') && !comment.starts_with("# of ")) comment.remove_prefix(1);
  CsvRows cells{comment, row.name(), separator};
  try {
    if (cells.next() && cells.filled_width() == row.filled_width())
      return header_from_row(cells).names;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The comment is prose whose quotes are not valid CSV, so it is not a header.
  }
  return {};
}

// Returns whether a row looks like a header in which one of the needed columns has no name, such as
// "x,,label". A title that is padded with separators, such as "Sales,", does not count. If the
// header is only guessed, the row must also have no numbers or markers of missing values.
LAMINA_LAZY bool lacks_one_name(const CsvRows& row, std::size_t needed, bool is_guessed) {
  const std::size_t filled = row.count();
  if (filled + 1 != needed || row.width() < needed) return false;
  if (!is_guessed) return filled > 1 || row.cell(0).empty();
  return filled > 1 && row.count(is_number) + row.count(means_missing) == 0;
}

// Finds the header, or the first sample if there is no header. It tries these in order:
// 1. The first row with enough cells to be part of the table, if it looks like a header. If the
//    options name columns, this is instead the first such row that has one of those names, and the
//    search ends at the first row of numbers.
// 2. The nearest comment above the first sample that has a name for each column.
// 3. A shorter row above the first sample that has a wanted name, or that lacks just one name.
// 4. The first row with enough cells, as a header if the options say that there is one, and
//    otherwise as the first sample.
//
// Short rows are skipped as titles only above a header. With no header they are an error, so that a
// damaged first sample is never dropped as a title.
LAMINA_LAZY CsvHeader find_header(CsvRows rows, const CsvOptions& options,
                                  const CsvRequest& request) {
  std::set<std::string> wanted;
  for (const CsvColumns* list : {&options.label, &options.inputs, &options.skip}) {
    for (const CsvColumn& column : list->all) {
      if (column.name) wanted.insert(normalized_name(*column.name));
    }
  }
  const bool may_have_header = options.header.value_or(true);
  if (!wanted.empty() && !may_have_header) {
    fail(rows.name(), ": with no header, columns must be chosen by position");
  }
  const bool is_guessed = wanted.empty() && !options.header;
  // If the options name no columns, any header will do.
  const auto has_wanted = [&](const CsvHeader& header) {
    const auto is_wanted = [&](const std::string& name) {
      return wanted.contains(normalized_name(name));
    };
    if (wanted.empty()) return !header.names.empty();
    return std::any_of(header.names.begin(), header.names.end(), is_wanted);
  };

  const std::size_t needed = request.input_size + request.label_size;
  // This has the line number and the text of each comment so far.
  std::vector<std::pair<std::size_t, std::string_view>> comments;
  // This is the row for step 3, or else a row of text to show in an error.
  CsvHeader candidate;
  // This describes the first row with too few cells, in case no header follows it.
  std::string short_row_error;
  std::size_t most_cells = 0;
  while (rows.next()) {
    if (rows.is_comment()) comments.emplace_back(rows.line(), trimmed(rows.record()));
    if (rows.is_comment() || rows.filled_width() == 0) continue;
    const std::size_t filled = rows.count();
    const std::size_t numbers = rows.count(is_number);
    most_cells = (std::max)(most_cells, filled);
    if (!wanted.empty()) {
      const CsvHeader header = header_from_row(rows);
      if (filled >= needed && has_wanted(header)) return header;
      if (filled >= needed && numbers >= request.input_size) break;
      if (has_wanted(header) || (numbers == 0 && !has_wanted(candidate))) candidate = header;
    } else if (filled >= needed) {
      const bool is_text = numbers == 0 && rows.count(means_missing) < request.input_size;
      if (may_have_header && is_text) return header_from_row(rows, is_guessed);
      if (is_guessed && is_header_above_index(rows)) return header_from_row(rows);
      break;
    } else if (may_have_header && !has_wanted(candidate) &&
               lacks_one_name(rows, needed, is_guessed)) {
      candidate = header_from_row(rows, is_guessed);
    } else if (short_row_error.empty()) {
      std::size_t column = 0;
      while (!rows.cell(column).empty()) ++column;
      short_row_error =
          text(", line ", rows.line(), ", column ", column + 1, ": it is empty: the row has ",
               filled, " of the ", needed,
               " cells needed. If it is a title above a table with no header, set first_line");
    }
  }
  if (most_cells == 0) fail(rows.name(), ": it has no rows");
  if (most_cells < needed) {
    fail(rows.name(),
         request.label_size == 0 ? ": the input needs " : ": the input and the target need ",
         needed, " columns, but no row has more than ", most_cells, " cells, split at ",
         rows.separator() == '\t' ? "tabs" : in_quotes(text(rows.separator())),
         label_hint(options));
  }
  for (; may_have_header && !comments.empty(); comments.pop_back()) {
    const CsvHeader header{comments.back().first, names_in_comment(comments.back().second, rows)};
    if (has_wanted(header)) return header;
  }
  if (has_wanted(candidate)) return candidate;
  if (!wanted.empty()) {
    fail(rows.name(), ": no row above its data has the name ", in_quotes(*wanted.begin()),
         candidate.names.empty()
             ? ". If it has no header, set header to false"
             : text(". Line ", candidate.line, " has ", listed_in_quotes(candidate.names)));
  }
  if (options.header.value_or(false)) return header_from_row(rows);
  if (!short_row_error.empty()) fail(rows.name(), short_row_error);
  return {.line = rows.line(), .is_guessed = is_guessed};
}

}  // namespace lamina::inline LAMINA_ISA::detail
