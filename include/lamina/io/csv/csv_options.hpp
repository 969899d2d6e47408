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

// A column's name, or else its position.
struct CsvColumn {
  std::optional<std::string> name;
  Index position = 0;

  CsvColumn(std::integral auto place) : position(static_cast<Index>(place)) {}
  CsvColumn(const std::convertible_to<std::string_view> auto& heading)
      : name(std::string{std::string_view{heading}}) {}
};

// One column, or a list of them.
struct CsvColumns {
  std::vector<CsvColumn> all;
  bool is_default = false;  // whether the user left the choice to the reader

  CsvColumns() = default;
  CsvColumns(const std::convertible_to<CsvColumn> auto& one) : all{CsvColumn{one}} {}
  CsvColumns(std::initializer_list<CsvColumn> several) : all(several) {}
  CsvColumns(const std::vector<std::string>& names) : all(names.begin(), names.end()) {}

  static CsvColumns last_by_default() {
    CsvColumns last = -1;
    last.is_default = true;
    return last;
  }
};

}  // namespace detail

/// Options of `load_csv` and `load_csv_inputs`. A column is a name, or a position from 0, where -1
/// is the last.
struct CsvOptions {
  /// The column of classes, or one column for each element of a regression's target. If it is not
  /// set, it is the last column.
  detail::CsvColumns label = detail::CsvColumns::last_by_default();
  /// The columns of the input, in order. If there are none, it is all that are not otherwise named.
  detail::CsvColumns inputs{};
  /// Columns to leave out.
  detail::CsvColumns skip{};
  /// The name of each class, in order. If there are none, the file's labels decide.
  std::vector<std::string> classes{};
  /// Whether the table starts with its columns' names. If it is not set, the file decides.
  std::optional<bool> header{};
  /// What is between cells. If it is 0, the file decides among tab, `;`, `|`, `,` and a space,
  /// which stands for any run of spaces and tabs.
  char separator = 0;
  /// The decimal mark, `.` or `,`. If it is 0, the file decides.
  char decimal = 0;
  /// The lines before this one, counted from 1, are not read.
  Index first_line = 1;
  /// Whether a row that seems to sum up the others, such as their total or mean, is an error.
  bool check_totals = true;
  /// The encoding of a file with no byte-order mark, by a name that `iconv -l` lists.
  std::string encoding = "UTF-8";
};

}  // namespace lamina::inline LAMINA_ISA
