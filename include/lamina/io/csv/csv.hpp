// A table of numbers with a column of labels, as a data set.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/io/csv/csv_classes.hpp"
#include "lamina/io/csv/csv_layout.hpp"
#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/csv/csv_rows.hpp"
#include "lamina/io/csv/csv_totals.hpp"
#include "lamina/io/file/text_file.hpp"

namespace lamina {
namespace detail {

using ClassTarget = Of<std::int64_t, Shape<>>;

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
  CsvTotals totals{layout, rows.width(), request.has_classes, listed};
  do {
    layout.check_width(rows);
    append(layout.inputs(), table.inputs);
    if (request.has_classes) {
      classes.add(rows);
    } else {
      append(layout.labels(), table.targets);
    }
    totals.add(rows, table.inputs);
  } while (rows.next());
  totals.finish();

  table.columns = layout.input_names();
  if (request.has_classes) {
    table.classes = classes.finish(options.classes, rows.name(), mark, table.targets);
  }
  return table;
}

template <Field X, Field Y>
class CsvDataset {
 public:
  using Input = X;
  using Target = Y;
  static constexpr bool prefetch = false;

  explicit CsvDataset(CsvTable table)
      : inputs_(batch_of<X>(table.inputs)),
        targets_(batch_of<Y>(table.targets)),
        columns_(std::move(table.columns)),
        classes_(std::move(table.classes)) {}

  Index size() const { return inputs_.extent(0); }
  const HostBatch<X, float>& inputs() const { return inputs_; }
  const HostBatch<Y, float>& targets() const { return targets_; }
  const std::vector<std::string>& columns() const { return columns_; }
  const std::vector<std::string>& classes() const { return classes_; }

  void read(const auto& sample) const {
    std::copy_n(inputs_[sample.index].data(), sample.input.size(), sample.input.data());
    std::copy_n(targets_[sample.index].data(), sample.target.size(), sample.target.data());
  }

 private:
  template <Field F>
  static HostBatch<F, float> batch_of(const std::vector<double>& values) {
    HostBatch<F, float> batch(std::ssize(values) / ShapeOf<F>::size);
    std::transform(values.begin(), values.end(), batch.data(),
                   [](double value) { return static_cast<typename Typed<F>::Element>(value); });
    return batch;
  }

  HostBatch<X, float> inputs_;
  HostBatch<Y, float> targets_;
  std::vector<std::string> columns_;
  std::vector<std::string> classes_;
};

}  // namespace detail

/// A data set with a sample for each row of a CSV file. `load_csv<Shape<4>>` reads four inputs and
/// a class, and `load_csv<Shape<4>, Shape<1>>` a regression's target. Values are held as `float`,
/// unless a shape is in `Of<double, ...>`. It has `inputs()`, `targets()`, and the names
/// `columns()` and `classes()`. Throws, with the line and column, at anything that it would have to
/// guess or drop.
template <detail::Field X, detail::Field Y = detail::ClassTarget>
detail::CsvDataset<X, Y> load_csv(const std::filesystem::path& path,
                                  const CsvOptions& options = {}) {
  using T = typename detail::Typed<X>::Element;
  using U = typename detail::Typed<Y>::Element;
  constexpr bool has_classes = std::same_as<Y, detail::ClassTarget>;
  constexpr bool are_real = concepts::Scalar<T> && (has_classes || concepts::Scalar<U>);
  static_assert(are_real, "load_csv needs an input of reals, and a target of reals or one class");
  constexpr bool has_floats = std::same_as<T, float> || std::same_as<U, float>;
  using Narrowest = std::conditional_t<has_floats, float, double>;
  return detail::CsvDataset<X, Y>{
      detail::read_csv(path, options,
                       {.input_size = detail::to_size(detail::ShapeOf<X>::size),
                        .label_size = detail::to_size(detail::ShapeOf<Y>::size),
                        .has_classes = has_classes,
                        .largest = (std::numeric_limits<Narrowest>::max)()})};
}

}  // namespace lamina
