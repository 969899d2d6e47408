// Defines `read_csv`, which reads the wanted columns of a CSV file as doubles. It detects the
// dialect of the file, and throws wherever a wrong guess would silently give wrong data. Its stages
// are:
//
// 1. Decode the file to UTF-8 (`read_text_file`).
// 2. Detect the separator (`rows_of_table`, in csv_rows.hpp).
// 3. Find the header (csv_header.hpp), and choose the input and label columns (csv_layout.hpp).
// 4. Detect the decimal mark (`find_decimal_mark`).
// 5. Parse every row, and collect the labels.
// 6. Turn the labels into class indices (csv_classes.hpp).
// 7. Check that no row is a total of the others (csv_totals.hpp).
//
// If the header was only guessed, `header_is_unclear` and `first_row_looks_like_header` also test
// that guess against the data. In all of these, a `CsvRows` is a cursor over the file's rows, and
// `CsvLayout::next` moves it to the next sample.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/csv/csv_classes.hpp"
#include "lamina/io/csv/csv_layout.hpp"
#include "lamina/io/csv/csv_totals.hpp"
#include "lamina/model/data_names.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds the values of a table, and the names of its columns and classes.
struct CsvTable : CsvValues {
  DataNames names;
};

// Detects the decimal mark. The first cell that is a number with only one of the two marks decides
// for the whole file: "1,5" needs a decimal comma, whereas "1,234" could have either. Throws if
// there are only ambiguous cells. If the user listed the classes, the labels are names whatever
// they look like, so they are not examined.
LAMINA_LAZY char find_decimal_mark(CsvRows rows, const CsvLayout<>& layout, bool classes_given) {
  // Locales that write 1.234 for a thousand do not separate cells with commas or spaces, so with
  // those separators "1.234" is not ambiguous.
  const bool point_is_decimal = rows.separator() == ',' || rows.separator() == ' ';
  std::string first_ambiguous_cell;
  while (layout.next(rows)) {
    for (const std::size_t column : classes_given ? layout.inputs : layout.used) {
      const std::string_view cell = rows.cell(column);
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      double ignored = 0;
      const bool point = read_number(cell, '.', ignored);
      if (point != read_number(cell, ',', ignored)) return point ? '.' : ',';
      if (!point || (point_is_decimal && cell.find(',') == std::string_view::npos)) continue;
      if (first_ambiguous_cell.empty())
        first_ambiguous_cell = layout.location(rows.line(), column) + in_quotes(cell);
    }
  }
  if (!first_ambiguous_cell.empty())
    fail(first_ambiguous_cell, " could have decimals or thousands. Set decimal to '.' or ','");
  return '.';
}

// Returns the end of the error for a cell that cannot be used as a number, with advice on a fix.
LAMINA_LAZY std::string why_not_a_value(std::string_view cell, const CsvLayout<>& layout,
                                        char decimal_mark) {
  double ignored = 0;
  if (means_missing(cell)) return missing_value;
  if (read_number(cell, decimal_mark, ignored)) return " is infinite or too large";
  const std::string cause = " is not a number";
  if (is_number(cell)) return text(cause, " in a file whose decimal mark is '", decimal_mark, '\'');
  if (layout.header.names.empty()) return cause + ". If the file has a header, set header to true";
  return text(cause, ". If the column is text, ",
              layout.labels.empty() ? "" : "make it the label or ", "skip it");
}

// Returns a hash of those cells in `columns` that contain no digit, or 0 if there are none. It lets
// later checks notice a row whose text, such as "Total", differs from that of its neighbours.
LAMINA_LAZY std::size_t hash_of_text_cells(const CsvRows& row,
                                           const std::vector<std::size_t>& columns) {
  std::size_t hash = 0;
  for (const std::size_t column : columns) {
    const std::string_view cell = row.cell(column);
    if (cell.find_first_of("0123456789") != std::string_view::npos) continue;
    hash = (31 * hash + std::hash<std::string_view>{}(cell)) | 1U;
  }
  return hash;
}

// Returns whether the first sample could be a header made of numbers, because it is unlike all the
// other rows in a way that samples seldom are. The tests below give examples.
LAMINA_LAZY bool first_row_looks_like_header(const CsvValues& table) {
  if (table.rows() < 2) return false;
  const std::size_t size = table.input_size;
  // This returns whether the first row, and no other, satisfies `require_met` in each of its first
  // `columns` values. It needs at least three rows.
  const auto only_first_row = [&](std::size_t columns, const auto& holds) {
    for (std::size_t row = 0; row < table.rows(); ++row) {
      std::size_t column = 0;
      while (column < columns && holds(row, column, table.at(row, column))) ++column;
      if ((column == columns) != (row == 0)) return false;
    }
    return table.rows() > 2;
  };
  const double step = size > 1 ? table.at(0, 1) - table.at(0, 0) : 1;
  const auto is_step = [&](std::size_t row, std::size_t column, double value) {
    return step != 0 && (column == 0 || std::abs(value - table.at(row, column - 1) - step) < 1e-9);
  };
  const auto is_whole = [](auto, auto, double value) { return value == std::trunc(value); };
  const auto is_year = [](auto, auto, double value) { return std::abs(value - 2000) <= 100; };
  const auto has_text = [&](std::size_t row, auto, auto) { return table.text_hashes[row] != 0; };
  // Only the first row rises or falls in equal steps, as the wavelengths "400,410,420" do. With
  // five inputs or fewer that could be chance, so it must also be the only row of whole numbers.
  const bool is_series = table.width > 2 && only_first_row(size > 2 ? size : 3, is_step);
  if (is_series && (size > 5 || only_first_row(size, is_whole))) return true;
  // Only the first row consists of years, as in "2019,2020,2021".
  if (table.width > 1 && std::abs(step) <= 10 && only_first_row(table.width, is_year)) return true;
  // Only the first row has text in a column that is left out or is the label, as in "id,5,8".
  if (only_first_row(1, has_text)) return true;
  // Every input of the first row is over 10 times as large as any below it, or 100 times if there
  // is just one input.
  const auto second = table.inputs.begin() + static_cast<Index>(size);
  const double largest = (std::max)(*std::max_element(second, table.inputs.end()), 1.0);
  return *std::min_element(table.inputs.begin(), second) > (size > 1 ? 10 : 100) * largest;
}

// Returns whether these cells of a row read 0, 1, 2 and so on, or each is its own index in the row.
// pandas writes such a header for columns that have no names.
LAMINA_LAZY bool counts_from_zero(const CsvRows& row, const std::vector<std::size_t>& columns) {
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (row.cell(columns[i]) != text(i) && row.cell(columns[i]) != text(columns[i])) return false;
  }
  return true;
}

// Returns whether the labels or the first row cast doubt on a guess about the header.
LAMINA_LAZY bool header_is_unclear(CsvRows rows, const CsvLayout<>& layout,
                                   const CsvLabels& labels) {
  if (!layout.header.is_guessed) return false;
  const std::vector<std::string>& names = layout.header.names;
  // A supposed header is suspect if its name for the label's column also occurs as a label.
  if (!names.empty()) return !labels.empty() && labels.contains(names[layout.labels[0]]);
  // A supposed sample is suspect if it counts from zero. A real one may well start with 0 and 1, so
  // with only two inputs the label must continue the count, or be suspect itself.
  layout.next(rows);
  const bool counts = counts_from_zero(rows, layout.inputs);
  if ((counts && layout.inputs.size() > 2) || counts_from_zero(rows, layout.used)) return true;
  // The label of "2019,2020,grade" is suspect because it is text that occurs only once. That is
  // enough if the inputs count from zero, if other labels are numbers, or if all the others repeat.
  if (labels.size() < 2) return false;
  const std::string first{rows.cell(layout.labels[0])};
  const auto occurs_once = [](const auto& label) { return label.second.rows.size() == 1; };
  if (is_number(first) || means_missing(first) || !occurs_once(*labels.find(first))) return false;
  return counts || is_number(labels.begin()->first) ||
         std::count_if(labels.begin(), labels.end(), occurs_once) == 1;
}

// Throws if an option is out of range, or contradicts the type of the target.
LAMINA_LAZY void check_options(const std::string& file, const CsvOptions& options,
                               const CsvRequest& request) {
  if (options.first_line < 1) fail(file, ": first_line counts from 1, not ", options.first_line);
  if (options.decimal != 0 && options.decimal != '.' && options.decimal != ',') {
    fail(file, ": decimal must be '.' or ','");
  }
  if (!request.has_classes && !options.classes.empty()) {
    fail(file, ": classes are given, but the target is that of a regression");
  }
  if (options.label.all.size() != request.label_size) {
    fail(file, ": the target needs ", request.label_size, " columns in label, but it has ",
         options.label.all.size());
  }
}

// Reads a table, in the stages that the top of this file lists.
LAMINA_LAZY CsvTable read_csv(const std::filesystem::path& path, const CsvOptions& options,
                              const CsvRequest& request) {
  check_options(path_text(path), options, request);
  const std::string contents = read_text_file(path, options.encoding);
  const std::size_t width = request.input_size + request.label_size;
  const CsvRows start = rows_of_table(contents, path_text(path), options, width);
  const CsvLayout<> layout{start, options, request};
  const bool classes_given = !options.classes.empty();
  const char decimal_mark =
      options.decimal != 0 ? options.decimal : find_decimal_mark(start, layout, classes_given);

  CsvTable table;
  CsvLabels labels;
  std::vector<std::size_t> lines;
  CsvRows row = start;
  const auto append = [&](const std::vector<std::size_t>& columns, std::vector<double>& values) {
    for (const std::size_t column : columns) {
      const std::string_view cell = row.cell(column);
      double& value = values.emplace_back();
      if (read_number(cell, decimal_mark, value) && std::abs(value) <= request.largest) continue;
      fail(layout.location(row.line(), column), in_quotes(cell),
           why_not_a_value(cell, layout, decimal_mark));
    }
  };
  while (layout.next(row)) {
    append(layout.inputs, table.inputs);
    if (request.has_classes) {
      CsvLabel& label = labels[std::string{row.cell(layout.labels[0])}];
      if (label.rows.empty()) label.line = row.line();
      label.rows.push_back(lines.size());
      table.targets.push_back(0);
    } else {
      append(layout.labels, table.targets);
    }
    const std::size_t label_hash = classes_given ? 0 : hash_of_text_cells(row, layout.labels);
    table.text_hashes.push_back(label_hash + hash_of_text_cells(row, layout.left_out));
    lines.push_back(row.line());
  }

  if (header_is_unclear(start, layout, classes_given ? CsvLabels{} : labels))
    layout.refuse(ambiguous_header);
  const auto classes = classes_given ? options.classes : find_classes(labels, layout, decimal_mark);
  table.names = {layout.names_of(layout.inputs), classes, layout.names_of(layout.labels)};
  assign_class_indices(labels, classes, layout, decimal_mark, table.targets);

  table.input_size = request.input_size;
  table.width = classes.empty() ? width : request.input_size;
  if (const auto total = options.check_totals ? find_total_row(table) : std::nullopt) {
    fail(layout.file, ", line ", lines[*total], ": the row seems to sum up the others. Remove it, ",
         "or if it is a sample, set check_totals to false");
  }
  const bool may_have_names = layout.header.is_guessed && layout.header.names.empty();
  if (may_have_names && first_row_looks_like_header(table)) layout.refuse(ambiguous_header);
  return table;
}

// Reads a table that has no labels, and returns its inputs in row-major order.
LAMINA_LAZY std::vector<double> read_csv_inputs(const std::filesystem::path& path,
                                                CsvOptions options, const CsvRequest& request) {
  if ((!options.label.is_default && !options.label.all.empty()) || !options.classes.empty()) {
    fail(path_text(path), ": load_csv_inputs reads no labels, so label and classes must not be ",
         "set. Leave out a column of labels with skip");
  }
  options.label = CsvColumns{};
  return read_csv(path, options, request).inputs;
}

}  // namespace lamina::inline LAMINA_ISA::detail
