// Defines the table of a sweep's results, and its conversion to and from CSV. The same text is
// saved in the sweep's file and sent between MPI ranks.
//
// The columns are the axes, "status" (which is "done" or "failed"), the results in order of their
// names, and "error". The reader tolerates the changes that a spreadsheet makes when it saves a
// file.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <exception>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/sweep/sweep_cells.hpp"
#include "lamina/sweep/sweep_grid.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds a row for each experiment that has ended. Experiments are numbered in the grid's order.
// Rows of the file whose settings are not in the grid are kept too, with numbers from `size()` up.
//
// The class is a template so that only a program with a sweep compiles it.
template <class = void>
class SweepTable {
  using Cells = std::vector<std::string>;

 public:
  // Throws if the grid is empty or too large, or has an invalid name or value. The grid must
  // outlive the table.
  LAMINA_LAZY explicit SweepTable(const SweepGrid& grid) : grid_(grid) {
    constexpr std::size_t max_experiments = 1'000'000;
    if (grid.empty()) fail("a sweep needs at least one axis");
    for (const SweepAxis& axis : grid) {
      check_name(axis.name, "an axis");
      check_values(axis);
      names_.push_back(axis.name);
      size_ *= axis.values.size();
      if (size_ > max_experiments)
        fail("a sweep can have at most ", max_experiments, " experiments");
    }
  }

  // Returns the number of experiments in the grid.
  std::size_t size() const { return size_; }
  std::size_t rows_outside_grid() const { return rows_outside_grid_; }
  const SweepRow& row(std::size_t number) const { return rows_.at(number); }

  bool done(std::size_t number) const { return rows_.contains(number) && !row(number).failed; }

  LAMINA_LAZY std::vector<SweepRow> grid_rows() const {
    std::vector<SweepRow> rows(size_);
    for (std::size_t number = 0; number < size_; ++number) rows[number] = row(number);
    return rows;
  }

  // Runs an experiment, and returns a CSV with a header and its one row. An exception becomes a
  // failed row. This function uses nothing that `read` changes, so another thread may call `read`
  // meanwhile.
  std::string run(std::size_t number, auto& experiment) const {
    SweepRow row{.settings = settings_of(number)};
    try {
      SweepResults results = experiment(std::as_const(row.settings));
      for (const auto& result : results) check_name(result.first, "a result");
      row.results = std::move(results);
    } catch (const std::exception& error) {
      row.failed = true;
      row.error = as_utf8(error.what());
    } catch (...) {
      row.failed = true;
      row.error = "it threw something that is no std::exception";
    }
    return csv_of({{number, row}});
  }

  LAMINA_LAZY std::string csv() const { return csv_of(rows_); }

  // Adds the rows of a CSV, replacing any rows of the grid that have the same settings. Throws if
  // the text is malformed or has other axes, and `name` identifies the text in that message.
  LAMINA_LAZY void read(std::string_view csv, const std::string& name) {
    CsvReader reader{csv.substr(csv.starts_with("\xEF\xBB\xBF") ? 3 : 0), name};
    Cells header;
    if (!next_record(reader, header)) return;
    const std::vector<std::size_t> columns = read_header(reader, header);
    std::map<std::size_t, std::size_t> lines;
    for (Cells cells; next_record(reader, cells);) {
      drop_trailing_empty_cells(cells, header.size());
      if (cells.size() != header.size()) {
        reader.refuse(text("it has ", cells.size(), " cells, but the header has ", header.size()));
      }
      SweepRow row = read_outcome(reader, header, cells);
      const std::size_t number = read_settings(reader, columns, cells, row.settings);
      if (!lines.try_emplace(number, reader.line()).second) {
        reader.refuse(text("it has the same settings as line ", lines[number], "; remove one"));
      }
      rows_[number] = std::move(row);
    }
  }

  // Describes a row in one line, such as "hidden=1000 dropout=0.1  accuracy 0.8600".
  LAMINA_LAZY std::string summary(std::size_t number) const {
    const SweepRow& ended = row(number);
    std::string line;
    for (std::size_t axis = 0; axis < names_.size(); ++axis) {
      line += text(axis > 0 ? " " : "", names_[axis], '=', ended.settings.cells_[axis]);
    }
    for (const auto& [name, value] : ended.results) {
      const bool few_digits = std::abs(value) < 0.01 || value == std::trunc(value);
      line += text("  ", name, ' ');
      line += few_digits ? text(static_cast<float>(value)) : text(Decimals{value, 4});
    }
    return ended.failed ? text(line, "  failed: ", in_quotes(ended.error)) : line;
  }

 private:
  LAMINA_LAZY void check_name(const std::string& name, std::string_view what) const {
    const bool taken = name == "status" || name == "error" ||
                       std::find(names_.begin(), names_.end(), name) != names_.end();
    if (taken || name.empty() || without_spaces(name) != name || as_utf8(name) != name) {
      fail(what, " of a sweep cannot be named ", in_quotes(as_utf8(name)), ": ",
           taken ? "another column is" : "a name is UTF-8, not empty, with no space at its ends");
    }
  }

  LAMINA_LAZY static void check_values(const SweepAxis& axis) {
    const std::string which = "the axis " + in_quotes(axis.name);
    if (axis.values.empty()) fail(which, " has no values");
    std::set<std::string> seen;
    for (const Setting& value : axis.values) {
      if (value.is_number != axis.values[0].is_number) fail(which, " mixes numbers and text");
      if (as_utf8(value.cell) != value.cell) fail(which, " has text that is not UTF-8");
      if (!seen.insert(value.cell).second) fail(which, " has ", in_quotes(value.cell), " twice");
    }
  }

  LAMINA_LAZY SweepSettings settings_of(std::size_t number) const {
    SweepSettings settings;
    settings.names_ = names_;
    settings.cells_.resize(names_.size());
    for (std::size_t axis = names_.size(); axis-- > 0; number /= grid_[axis].values.size()) {
      settings.cells_[axis] = grid_[axis].values[number % grid_[axis].values.size()].cell;
    }
    return settings;
  }

  LAMINA_LAZY std::string csv_of(const std::map<std::size_t, SweepRow>& rows) const {
    std::set<std::string> results;
    for (const auto& entry : rows) {
      for (const auto& result : entry.second.results) results.insert(result.first);
    }
    Cells cells = names_;
    cells.emplace_back("status");
    for (const std::string& name : results) cells.push_back(name);
    cells.emplace_back("error");
    for (std::string& name : cells) name = escape_formula(name);
    std::string out;
    append_csv(out, cells);
    for (const auto& [number, row] : rows) {
      cells = row.settings.cells_;
      for (std::size_t axis = 0; axis < cells.size(); ++axis) {
        if (!grid_[axis].values[0].is_number) cells[axis] = escape_formula(cells[axis]);
      }
      cells.emplace_back(row.failed ? "failed" : "done");
      for (const std::string& name : results) {
        cells.push_back(row.results.contains(name) ? text(row.results.at(name)) : "");
      }
      cells.push_back(escape_formula(row.error));
      append_csv(out, cells);
    }
    return out;
  }

  // Removes empty cells from the end, but keeps at least `least` cells. A spreadsheet may add empty
  // columns.
  LAMINA_LAZY static void drop_trailing_empty_cells(Cells& cells, std::size_t least) {
    while (cells.size() > least && without_spaces(cells.back()).empty()) cells.pop_back();
  }

  // Reads the next record that is not blank, and returns false if there is none.
  LAMINA_LAZY static bool next_record(CsvReader& reader, Cells& cells) {
    while (reader.next(cells)) {
      bool empty = true;
      for (const std::string& cell : cells) {
        if (as_utf8(cell) != cell) reader.refuse("it is not in UTF-8; save it as that");
        empty = empty && without_spaces(cell).empty();
      }
      if (!empty) return true;
    }
    return false;
  }

  // Validates the header and cleans up its names in place. Returns the column of each axis, since
  // the file may have the axes in another order.
  LAMINA_LAZY std::vector<std::size_t> read_header(const CsvReader& reader, Cells& header) const {
    drop_trailing_empty_cells(header, 1);
    for (std::string& name : header) name = unescape_formula(without_spaces(name));
    const auto column = [&](std::string_view name) {
      return static_cast<std::size_t>(std::find(header.begin(), header.end(), name) -
                                      header.begin());
    };
    const std::size_t status = column("status");
    if (status == header.size() && header[0].find_first_of(";\t|") != std::string::npos) {
      reader.refuse(text("its cells are not separated by commas: ", in_quotes(header[0])));
    }
    if (status == header.size() || header.back() != "error") {
      reader.refuse(text(R"(it is not a sweep's header, which has "status" and ends in "error": )",
                         in_quotes(listed(header, ","))));
    }
    for (std::size_t i = 0; i < header.size(); ++i) {
      if (header[i].empty()) reader.refuse(text("column ", i + 1, " has no name"));
      if (column(header[i]) != i) reader.refuse("two columns are named " + in_quotes(header[i]));
    }
    std::vector<std::size_t> columns;
    for (const std::string& name : names_) {
      if (status != names_.size() || column(name) > status) {
        header.resize(status);
        reader.refuse(text("its axes are ", in_quotes(listed(header)), ", but this sweep's are ",
                           in_quotes(listed(names_))));
      }
      columns.push_back(column(name));
    }
    return columns;
  }

  LAMINA_LAZY static double number_in(const CsvReader& reader, const std::string& column,
                                      std::string_view cell) {
    double number = 0;
    if (!parse_cell(cell, number)) {
      reader.refuse(
          text(in_quotes(column), " is ", in_quotes(cell), ", not a number such as -1234.5"));
    }
    return number;
  }

  LAMINA_LAZY SweepRow read_outcome(const CsvReader& reader, const Cells& header,
                                    const Cells& cells) const {
    const std::string_view status = without_spaces(cells[names_.size()]);
    if (status != "done" && status != "failed") {
      reader.refuse(text("the status is ", in_quotes(status), R"(, not "done" or "failed")"));
    }
    SweepRow row{.failed = status == "failed", .error = unescape_formula(cells.back())};
    for (std::size_t i = names_.size() + 1; i + 1 < cells.size(); ++i) {
      if (without_spaces(cells[i]).empty()) continue;
      row.results[header[i]] = number_in(reader, header[i], cells[i]);
    }
    return row;
  }

  // Fills in `settings` from a record, and returns the row's number. A row that is not in the grid
  // gets a new number.
  LAMINA_LAZY std::size_t read_settings(const CsvReader& reader,
                                        const std::vector<std::size_t>& columns, const Cells& cells,
                                        SweepSettings& settings) {
    settings.names_ = names_;
    std::size_t number = 0;
    bool known = true;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const std::string& cell = cells[columns[i]];
      const std::size_t index = index_on_axis(grid_[i], cell, reader);
      known = known && index < grid_[i].values.size();
      number = number * grid_[i].values.size() + index;
      settings.cells_.push_back(unescape_formula(cell));
    }
    if (!known) return size_ + rows_outside_grid_++;
    settings = settings_of(number);
    return number;
  }

  // Returns the index of the axis's value that a cell stands for, or the number of values if it
  // matches none.
  LAMINA_LAZY static std::size_t index_on_axis(const SweepAxis& axis, std::string_view cell,
                                               const CsvReader& reader) {
    const std::size_t count = axis.values.size();
    // In a file that another program wrote, a leading apostrophe may be part of the value, so the
    // cell is tried both with and without it.
    const std::string_view bare = without_spaces(cell);
    for (const std::string& spelling :
         {unescape_formula(cell), unescape_formula(bare), text(cell), text(bare)}) {
      for (std::size_t i = 0; i < count; ++i) {
        if (axis.values[i].cell == spelling) return i;
      }
    }
    if (!axis.values[0].is_number) return count;

    // A spreadsheet keeps only 15 digits, so the nearest value within that precision matches. Long
    // integers must match exactly, because they may be seeds.
    const double found = number_in(reader, axis.name, cell);
    std::size_t nearest = count;
    double least = 1e-14 * std::abs(found);
    for (std::size_t i = 0; i < count && std::isfinite(found); ++i) {
      const double value = number_in(reader, axis.name, axis.values[i].cell);
      const bool long_integer = std::abs(value) >= 1e14 && digits_only(axis.values[i].cell);
      if (long_integer || !(std::abs(value - found) <= least)) continue;
      nearest = i;
      least = std::abs(value - found);
    }
    return nearest;
  }

  static bool digits_only(std::string_view cell) {
    return cell.find_first_not_of("-0123456789") == std::string_view::npos;
  }

  const SweepGrid& grid_;
  Cells names_;
  std::size_t size_ = 1;
  std::size_t rows_outside_grid_ = 0;
  std::map<std::size_t, SweepRow> rows_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
