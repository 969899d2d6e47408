// Reads the wanted columns of a CSV file as numbers.
#pragma once

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/csv/csv_classes.hpp"
#include "lamina/io/csv/csv_layout.hpp"
#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/csv/csv_rows.hpp"
#include "lamina/io/csv/csv_totals.hpp"
#include "lamina/io/file/text_file.hpp"

namespace lamina::detail {

// What the types ask of a table.
struct CsvRequest {
  std::size_t input_size = 0;
  std::size_t label_size = 0;
  bool has_classes = false;
  double largest = 0;
};

struct CsvTable {
  std::vector<double> inputs;
  std::vector<double> targets;
  std::vector<std::string> columns;
  std::vector<std::string> classes;
  std::vector<std::string> label_columns;
};

// The first cell that is a number with only one of the marks decides for the file. Labels that are
// among listed classes are names, whatever they look like.
LAMINA_RARE char find_decimal_mark(CsvRows rows, const CsvLayout& layout, bool classes_are_listed) {
  std::vector<std::size_t> columns = layout.inputs();
  if (!classes_are_listed)
    columns.insert(columns.end(), layout.labels().begin(), layout.labels().end());
  std::string doubt;
  do {
    layout.check_width(rows);
    for (const std::size_t column : columns) {
      const std::string_view cell = rows.cell(column);
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      double ignored = 0;
      const bool point = read_number(cell, '.', ignored);
      if (point != read_number(cell, ',', ignored)) return point ? '.' : ',';
      // Where a point parts thousands, cells are parted by anything but a comma.
      const bool unusual = rows.separator() != ',' || cell.find(',') != std::string_view::npos;
      if (point && unusual && doubt.empty()) {
        doubt = layout.place(rows.line(), column) + in_quotes(cell);
      }
    }
  } while (rows.next());
  if (!doubt.empty()) fail(doubt, " could have decimals or thousands. Set decimal to '.' or ','");
  return '.';
}

LAMINA_RARE [[noreturn]] void refuse_number(const CsvRows& row, const CsvLayout& layout,
                                            std::size_t column, char mark) {
  const std::string_view cell = row.cell(column);
  double ignored = 0;
  std::string cause = " is not a number";
  if (means_missing(cell)) {
    cause = " is a missing value. Fill it in, or remove the row";
  } else if (read_number(cell, mark, ignored)) {
    cause = " is infinite or too large";
  } else if (is_number(cell)) {
    cause += text(" in a file whose decimal mark is '", mark, '\'');
  } else if (layout.header().empty() && layout.header_is_guessed()) {
    cause += ". If the first row is a header, set header to true";
  } else if (!layout.header().empty() && row.line() == layout.first_row()) {
    cause += text(". If the column is text, ",
                  layout.labels().empty() ? "" : "make it the label or ", "skip it");
  }
  layout.refuse(row, column, in_quotes(cell) + cause);
}

LAMINA_LAZY CsvTable read_csv(const std::filesystem::path& path, const CsvOptions& options,
                              const CsvRequest& request) {
  std::string contents = read_text_file(path);
  CsvRows rows = rows_of_table(contents, path_text(path), options);
  const bool listed = !options.classes.empty();
  if (!request.has_classes && listed) {
    fail(rows.name(), ": classes are given, but the target is that of a regression");
  }
  const CsvLayout layout{rows, options, request.input_size, request.label_size};
  const char mark =
      options.decimal != 0 ? options.decimal : find_decimal_mark(rows, layout, listed);

  const auto append = [&](const std::vector<std::size_t>& columns, std::vector<double>& values) {
    for (const std::size_t column : columns) {
      double& value = values.emplace_back();
      if (read_number(rows.cell(column), mark, value) && std::abs(value) <= request.largest)
        continue;
      refuse_number(rows, layout, column, mark);
    }
  };
  CsvTable table;
  CsvClasses classes{layout};
  CsvTotals totals{layout, rows.width(), listed, mark};
  do {
    layout.check_width(rows);
    append(layout.inputs(), table.inputs);
    if (request.has_classes) {
      classes.add(rows);
    } else {
      append(layout.labels(), table.targets);
    }
    if (options.check_totals) totals.add(rows);
  } while (rows.next());
  totals.finish(table.inputs);

  table.columns = layout.input_names();
  for (const std::size_t column : layout.labels()) {
    if (!layout.header().empty()) table.label_columns.push_back(layout.header()[column]);
  }
  if (request.has_classes) {
    table.classes = classes.finish(options.classes, rows.name(), mark, table.targets);
  }
  return table;
}

LAMINA_LAZY std::vector<double> read_csv_inputs(const std::filesystem::path& path,
                                                CsvOptions options, const CsvRequest& request) {
  if ((!options.label.is_default && !options.label.all.empty()) || !options.classes.empty()) {
    fail(path_text(path),
         ": load_csv_inputs reads no labels, so label and classes must not be set. ",
         "Leave out a column of labels with skip");
  }
  options.label = CsvColumns{};
  return read_csv(path, options, request).inputs;
}

}  // namespace lamina::detail
