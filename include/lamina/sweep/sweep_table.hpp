// A sweep's rows, and the CSV that holds them, in a file and between ranks. The columns are the
// axes, "status", the results by name, and "error".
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

// A template, so that only a program with a sweep compiles it.
template <class = void>
class SweepTable {
  using Cells = std::vector<std::string>;

 public:
  // Throws if the grid is no good.
  LAMINA_LAZY explicit SweepTable(const SweepGrid& grid) : grid_(grid) {
    constexpr std::size_t most = 1'000'000;
    if (grid.empty()) fail("a sweep needs at least one axis");
    for (const SweepAxis& axis : grid) {
      check_name(axis.name, "an axis");
      check_values(axis);
      names_.push_back(axis.name);
      size_ *= axis.values.size();
      if (size_ > most) fail("a sweep can have at most ", most, " experiments");
    }
  }

  // Experiments are numbered in the grid's order. Rows that are not in it have later numbers.
  std::size_t size() const { return size_; }
  std::size_t strangers() const { return strangers_; }
  const SweepRow& row(std::size_t number) const { return rows_.at(number); }

  bool done(std::size_t number) const { return rows_.contains(number) && !row(number).failed; }

  LAMINA_LAZY std::vector<SweepRow> grid_rows() const {
    std::vector<SweepRow> rows(size_);
    for (std::size_t number = 0; number < size_; ++number) rows[number] = row(number);
    return rows;
  }

  // Runs an experiment, and returns the CSV of its one row. It reads nothing that `read` changes,
  // so another thread may call that meanwhile.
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

  // Takes the rows of a CSV, in place of any with the same settings.
  LAMINA_LAZY void read(std::string_view csv, const std::string& name) {
    CsvReader reader{csv.substr(csv.starts_with("\xEF\xBB\xBF") ? 3 : 0), name};
    Cells header;
    if (!next_record(reader, header)) return;
    const std::vector<std::size_t> columns = read_header(reader, header);
    std::map<std::size_t, std::size_t> lines;
    for (Cells cells; next_record(reader, cells);) {
      drop_empty_end(cells, header.size());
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

  // As in "hidden=1000 dropout=0.1  accuracy 0.86".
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
    for (const auto& each : rows) {
      for (const auto& result : each.second.results) results.insert(result.first);
    }
    Cells cells = names_;
    cells.emplace_back("status");
    for (const std::string& name : results) cells.push_back(name);
    cells.emplace_back("error");
    for (std::string& name : cells) name = with_apostrophe(name);
    std::string out;
    append_csv(out, cells);
    for (const auto& [number, row] : rows) {
      cells = row.settings.cells_;
      for (std::size_t axis = 0; axis < cells.size(); ++axis) {
        if (!grid_[axis].values[0].is_number) cells[axis] = with_apostrophe(cells[axis]);
      }
      cells.emplace_back(row.failed ? "failed" : "done");
      for (const std::string& name : results) {
        cells.push_back(row.results.contains(name) ? text(row.results.at(name)) : "");
      }
      cells.push_back(with_apostrophe(row.error));
      append_csv(out, cells);
    }
    return out;
  }

  // A spreadsheet may add empty rows and columns.
  LAMINA_LAZY static void drop_empty_end(Cells& cells, std::size_t least) {
    while (cells.size() > least && without_spaces(cells.back()).empty()) cells.pop_back();
  }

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

  // Returns each axis's column.
  LAMINA_LAZY std::vector<std::size_t> read_header(const CsvReader& reader, Cells& header) const {
    drop_empty_end(header, 1);
    for (std::string& name : header) name = without_apostrophe(without_spaces(name));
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
        reader.refuse(text("its axes are ", in_quotes(listed({header.data(), status})),
                           ", but this sweep's are ", in_quotes(listed(names_))));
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
    SweepRow row{.failed = status == "failed", .error = without_apostrophe(cells.back())};
    for (std::size_t i = names_.size() + 1; i + 1 < cells.size(); ++i) {
      if (without_spaces(cells[i]).empty()) continue;
      row.results[header[i]] = number_in(reader, header[i], cells[i]);
    }
    return row;
  }

  // Returns the row's number.
  LAMINA_LAZY std::size_t read_settings(const CsvReader& reader,
                                        const std::vector<std::size_t>& columns, const Cells& cells,
                                        SweepSettings& settings) {
    settings.names_ = names_;
    std::size_t number = 0;
    bool known = true;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const std::string& cell = cells[columns[i]];
      const std::size_t place = place_on(grid_[i], cell, reader);
      known = known && place < grid_[i].values.size();
      number = number * grid_[i].values.size() + place;
      settings.cells_.push_back(without_apostrophe(cell));
    }
    if (!known) return size_ + strangers_++;
    settings = settings_of(number);
    return number;
  }

  // The value that a cell stands for, or the number of values if it is none of them.
  LAMINA_LAZY static std::size_t place_on(const SweepAxis& axis, std::string_view cell,
                                          const CsvReader& reader) {
    const std::size_t count = axis.values.size();
    // A file from elsewhere may have an apostrophe that belongs to the value.
    const std::string_view bare = without_spaces(cell);
    for (const std::string& spelling :
         {without_apostrophe(cell), without_apostrophe(bare), text(cell), text(bare)}) {
      for (std::size_t i = 0; i < count; ++i) {
        if (axis.values[i].cell == spelling) return i;
      }
    }
    if (!axis.values[0].is_number) return count;

    // A spreadsheet keeps 15 digits. Whole numbers may be seeds, whose every digit counts.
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
  std::size_t strangers_ = 0;
  std::map<std::size_t, SweepRow> rows_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
