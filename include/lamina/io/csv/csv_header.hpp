// Finds where a table starts in a CSV file, and the names of its columns.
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

// What the types ask of a table.
struct CsvRequest {
  std::size_t input_size = 0;
  std::size_t label_size = 0;
  bool has_classes = false;
  double largest = 0;
};

struct CsvHeader {
  std::size_t line = 0;              // with no names, that of the first row
  std::vector<std::string> names{};  // one for each cell of a row, or none
  bool is_guessed = false;
};

inline constexpr auto ambiguous_header =
    "it could be a header or data. Set header to true or false";

inline std::string_view label_hint(const CsvOptions& options) {
  if (!options.label.is_default) return {};
  return ". The last column was taken as the label: set label to choose another, or if the file "
         "has none, use load_csv_inputs";
}

// pandas leaves the cell above its index empty, and names columns 0, 1, 2 if they have no names.
LAMINA_LAZY bool is_header_above_index(const CsvRows& row) {
  CsvRows below = row;
  if (!row.cell(0).empty() || !below.next() || below.cell(0).empty()) return false;
  const std::size_t last = row.count(is_number);
  const bool counts = last > 1 && row.cell(1) == "0" && row.cell(last) == text(last - 1);
  if (!counts && below.cell(0) != "0") row.refuse(ambiguous_header);
  return true;
}

LAMINA_LAZY CsvHeader header_from_row(const CsvRows& row, bool is_guessed = false) {
  CsvHeader header{.line = row.line(), .is_guessed = is_guessed};
  for (std::size_t at = 0; at < row.width(); ++at) header.names.emplace_back(row.cell(at));
  // R has no cell above the rows' names, and pandas only a space. Between commas, one cell too many
  // could also be a decimal comma, so there the name has to be in quotes.
  CsvRows below = row;
  if (!below.next() || below.filled_width() != row.width() + 1) return header;
  const bool is_name = !is_number(below.cell(0)) || is_one_of(below.cell(0), {"0", "1"});
  const bool has_row_names = row.separator() != ',' && (is_name || row.record().starts_with(' '));
  if (has_row_names || below.record().starts_with('"')) header.names.emplace(header.names.begin());
  return header;
}

// NumPy writes its header as a comment, which often has commas even if the rows have spaces. Gives
// no names unless the comment has one for each cell of `row`.
LAMINA_LAZY std::vector<std::string> names_in_comment(std::string_view comment,
                                                      const CsvRows& row) {
  if (row.width() == 1 && !comment.starts_with("# ")) return {};
  char separator = row.width() == 1 ? ' ' : row.separator();
  if (separator == ' ' && comment.find(',') != std::string_view::npos) separator = ',';
  if (comment.starts_with('#') && !comment.starts_with("# of ")) comment.remove_prefix(1);
  CsvRows cells{comment, row.name(), separator};
  try {
    if (cells.next() && cells.filled_width() == row.filled_width())
      return header_from_row(cells).names;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its quotes are those of prose
  }
  return {};
}

// Whether a row is a header that leaves one of the needed columns with no name.
LAMINA_LAZY bool lacks_one_name(const CsvRows& row, std::size_t needed, bool is_guessed) {
  const std::size_t filled = row.count();
  if (filled + 1 != needed || row.width() < needed) return false;
  if (!is_guessed) return filled > 1 || row.cell(0).empty();
  return filled > 1 && row.count(is_number) + row.count(means_missing) == 0;
}

// The table starts at the first row with enough cells, or at a later one with the wanted names.
// Only a header shows that what is above it is a title, so a damaged first row is not taken for
// one.
LAMINA_LAZY CsvHeader find_header(CsvRows rows, const CsvOptions& options,
                                  const CsvRequest& request) {
  std::set<std::string> wanted;
  for (const CsvColumns* list : {&options.label, &options.inputs, &options.skip}) {
    for (const CsvColumn& column : list->all) {
      if (column.name) wanted.insert(folded(*column.name));
    }
  }
  const bool may_have_header = options.header.value_or(true);
  if (!wanted.empty() && !may_have_header) {
    fail(rows.name(), ": with no header, columns must be chosen by position");
  }
  const bool is_guessed = wanted.empty() && !options.header;
  const auto has_wanted = [&](const CsvHeader& header) {
    const auto is_wanted = [&](const std::string& name) { return wanted.contains(folded(name)); };
    if (wanted.empty()) return !header.names.empty();
    return std::any_of(header.names.begin(), header.names.end(), is_wanted);
  };

  const std::size_t needed = request.input_size + request.label_size;
  std::vector<std::pair<std::size_t, std::string_view>> comments;  // with their lines
  CsvHeader candidate;          // of the rows of text, if none is a header with enough cells
  std::string short_row_error;  // why the first row with too few cells is not data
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
