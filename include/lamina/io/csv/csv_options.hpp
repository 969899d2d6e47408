// Defines the options of `load_csv` and `load_csv_inputs`.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Identifies a column by its name or by its position. It converts from either, so that users can
// write `.label = "species"` or `.label = 4`.
struct CsvColumn {
  std::optional<std::string> name;
  Index position = 0;

  CsvColumn(std::integral auto place) : position(static_cast<Index>(place)) {}
  CsvColumn(const std::convertible_to<std::string_view> auto& heading)
      : name(std::string{std::string_view{heading}}) {}
};

// Holds a list of columns. It converts from one column too.
struct CsvColumns {
  std::vector<CsvColumn> all;
  // This is true for the default label, so that an error can point out that the user did not set
  // it.
  bool is_default = false;

  CsvColumns() = default;
  CsvColumns(const std::convertible_to<CsvColumn> auto& one) : all{CsvColumn{one}} {}
  LAMINA_LAZY CsvColumns(std::initializer_list<CsvColumn> several) : all(several) {}
  LAMINA_LAZY CsvColumns(const std::vector<std::string>& names) : all(names.begin(), names.end()) {}

  static CsvColumns last_by_default() {
    CsvColumns last = -1;
    last.is_default = true;
    return last;
  }
};

}  // namespace detail

/// Holds the options of `load_csv` and `load_csv_inputs`. A column is given by its name or by its
/// position. Positions count from 0, and negative ones count from the end, so -1 is the last.
struct CsvOptions {
  /// This is the column of classes, or one column for each element of a regression's target. The
  /// default is the last column.
  detail::CsvColumns label = detail::CsvColumns::last_by_default();
  /// These are the columns of the input, in order. By default the input is every column that is not
  /// in `label` or `skip`.
  detail::CsvColumns inputs{};
  /// These columns are left out.
  detail::CsvColumns skip{};
  /// These are the names of the classes, in order. By default they are found from the file's
  /// labels.
  std::vector<std::string> classes{};
  /// Says whether the table starts with the names of its columns. By default this is detected.
  std::optional<bool> header{};
  /// This character separates the cells, and a space stands for any run of spaces and tabs. With 0,
  /// the separator is detected among tab, `;`, `|`, `,` and space.
  char separator = 0;
  /// This is the decimal mark, `.` or `,`. With 0, it is detected.
  char decimal = 0;
  /// Reading starts at this line of the file, counted from 1.
  Index first_line = 1;
  /// If true, a row that seems to be the total or the mean of other rows is an error.
  bool check_totals = true;
  /// A file with no byte-order mark is read in this encoding, which may be any that `iconv -l`
  /// lists.
  std::string encoding = "UTF-8";
};

}  // namespace lamina::inline LAMINA_ISA
