// Defines the public types of a hyperparameter sweep: the grid to search, the settings that one
// experiment receives, and its results.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/io/csv/csv_text.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <class T>
concept SettingNumber = std::is_arithmetic_v<T> && !std::same_as<T, bool> && !std::same_as<T, char>;

// One value of an axis, held as the text of its cell in the sweep's CSV file.
struct Setting {
  std::string cell;
  bool is_number = false;

  Setting(SettingNumber auto number) : cell(text(number)), is_number(true) {}
  Setting(const std::convertible_to<std::string_view> auto& words) : cell(words) {}
};

template <class>
class SweepTable;

}  // namespace detail

/// A hyperparameter's name and the values to try, which must be all numbers or all text. An example
/// is `{"dropout", {0, 0.1, 0.5}}`.
struct SweepAxis {
  std::string name;
  std::vector<detail::Setting> values;
};

/// The axes of a sweep. Each combination of their values is one experiment, and the last axis
/// changes fastest.
using SweepGrid = std::vector<SweepAxis>;

/// The settings of one experiment, which are one value from each axis.
class SweepSettings {
 public:
  /// Returns the value of the named axis, as a number or a `std::string`. Throws if there is no
  /// such axis, or if `T` cannot hold the value (for example, an `int` cannot hold 0.5).
  template <class T>
    requires detail::SettingNumber<T> || std::same_as<T, std::string>
  T get(std::string_view name) const {
    std::size_t axis = 0;
    while (axis < names_.size() && names_[axis] != name) ++axis;
    if (axis == names_.size()) {
      detail::fail("the sweep has no axis ", detail::in_quotes(name), ", only ",
                   detail::listed(names_));
    }
    T value{};
    if constexpr (std::same_as<T, std::string>) {
      value = cells_[axis];
    } else if (!detail::parse_cell(cells_[axis], value)) {
      // A whole number such as 1e6 may be stored with an exponent, which an integer type cannot
      // parse.
      double real = 0;
      const bool whole = detail::parse_cell(cells_[axis], real) && std::trunc(real) == real;
      if (!whole || !detail::parse_cell(detail::text(detail::Decimals{real, 0}), value)) {
        detail::fail("the setting ", name, " is ", cells_[axis],
                     ", which does not fit the type that get was asked for");
      }
    }
    return value;
  }

 private:
  template <class>
  friend class detail::SweepTable;

  std::vector<std::string> names_;
  std::vector<std::string> cells_;
};

/// The named numbers that an experiment returns, as in `return {{"accuracy", 0.91}, {"loss",
/// 0.25}};`.
using SweepResults = std::map<std::string, double>;

/// The settings and the outcome of one experiment.
struct SweepRow {
  SweepSettings settings{};
  SweepResults results{};
  /// Whether the experiment threw. If it did, `results` is empty and `error` holds the message.
  bool failed = false;
  std::string error{};
};

}  // namespace lamina::inline LAMINA_ISA
