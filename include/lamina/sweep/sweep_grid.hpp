// What goes into a sweep, and what comes out.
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

// A value of an axis, as it is written in the file.
struct Setting {
  std::string cell;
  bool is_number = false;

  Setting(SettingNumber auto number) : cell(text(number)), is_number(true) {}
  Setting(const std::convertible_to<std::string_view> auto& words) : cell(words) {}
};

template <class>
class SweepTable;

}  // namespace detail

/// A name and its values, which are all numbers or all text: `{"dropout", {0, 0.1, 0.5}}`.
struct SweepAxis {
  std::string name;
  std::vector<detail::Setting> values;
};

/// Each combination of these axes' values is an experiment. The last axis changes fastest.
using SweepGrid = std::vector<SweepAxis>;

/// One value of each axis.
class SweepSettings {
 public:
  /// The value of an axis, as a number or a `std::string`. Throws if there is no such axis, or if
  /// the type cannot hold the value, as `int` cannot hold 0.5.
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
      // A real such as 1e6 is written with an exponent.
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

/// What an experiment returns: `return {{"accuracy", 0.91}, {"loss", 0.25}};`.
using SweepResults = std::map<std::string, double>;

/// An experiment and how it ended.
struct SweepRow {
  SweepSettings settings{};
  SweepResults results{};
  /// Whether it threw. It then has no results, and `error` is the message.
  bool failed = false;
  std::string error{};
};

}  // namespace lamina::inline LAMINA_ISA
