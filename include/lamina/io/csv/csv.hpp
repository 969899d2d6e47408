// Defines the public CSV readers: `load_csv` gives a data set with labels, and `load_csv_inputs`
// gives a batch to predict from. This file only turns the template arguments into a `CsvRequest`,
// and the resulting doubles into tensors. The reading is done by `read_csv`, and csv_table.hpp
// lists its stages. A `Field` is a sample's `Shape`, or an `Of<Element, Shape>` that also sets its
// type.
#pragma once

#include <algorithm>
#include <concepts>
#include <filesystem>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"
#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/csv/csv_table.hpp"
#include "lamina/model/concept.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Converts the values of all the rows to a batch. Its elements are floats unless F names a type.
template <Field F>
HostBatch<F, float> csv_batch(const std::vector<double>& values) {
  using T = typename Typed<F>::Element;
  HostBatch<F, float> batch(std::ssize(values) / ShapeOf<F>::size);
  std::transform(values.begin(), values.end(), batch.data(),
                 [](double value) { return static_cast<T>(value); });
  return batch;
}

}  // namespace detail

/// This is the data set that `load_csv` returns. Copies of it share their values.
template <detail::Field X, detail::Field Y = detail::ClassTarget>
class CsvDataset {
 public:
  /// A sample's input is the values of one row's input columns.
  using Input = X;
  /// A sample's target is its class, or the values that a regression predicts.
  using Target = Y;
  /// Reading a sample is too quick to gain from a prefetching thread.
  static constexpr bool prefetch = false;

  /// Returns the number of samples.
  Index size() const { return inputs().extent(0); }
  /// Returns all the inputs, as a `Batch`.
  const detail::HostBatch<X, float>& inputs() const& { return all_->inputs; }
  detail::HostBatch<X, float> inputs() const&& { return all_->inputs; }
  /// Returns all the targets, as `Labels` or a `Batch`.
  const detail::HostBatch<Y, float>& targets() const& { return all_->targets; }
  detail::HostBatch<Y, float> targets() const&& { return all_->targets; }
  /// Returns the name of each input column. The list is empty if the file has no header.
  const std::vector<std::string>& columns() const& { return all_->names.columns; }
  std::vector<std::string> columns() const&& { return all_->names.columns; }
  /// Returns the name of each class. The list is empty for a regression, and if the labels are
  /// whole numbers that are not negative, which serve as the class indices themselves.
  const std::vector<std::string>& classes() const& { return all_->names.classes; }
  std::vector<std::string> classes() const&& { return all_->names.classes; }
  /// Returns the name of the label's column, or of each target column of a regression. The list is
  /// empty if the file has no header.
  const std::vector<std::string>& label_columns() const& { return all_->names.label_columns; }
  std::vector<std::string> label_columns() const&& { return all_->names.label_columns; }

  /// Copies out one sample, as `concepts::Dataset` describes.
  void read(const auto& sample) const {
    std::copy_n(inputs()[sample.index].data(), sample.input.size(), sample.input.data());
    std::copy_n(targets()[sample.index].data(), sample.target.size(), sample.target.data());
  }

 private:
  friend detail::DatasetMaker;

  struct Contents {
    detail::HostBatch<X, float> inputs;
    detail::HostBatch<Y, float> targets;
    detail::DataNames names;
  };

  explicit CsvDataset(detail::CsvTable table)
      : all_(Contents{detail::csv_batch<X>(table.inputs), detail::csv_batch<Y>(table.targets),
                      std::move(table.names)}) {}

  detail::SharedValue<Contents> all_;
};

/// Returns a data set with a sample for each row of a CSV file. `load_csv<Shape<4>>` reads four
/// inputs and a class, and `load_csv<Shape<4>, Shape<1>>` reads four inputs and a regression's
/// target. Values are held as `float`, unless a shape is given as `Of<double, ...>`. Throws, with
/// the line and the column, rather than guess or drop a value.
template <detail::Field X, detail::Field Y = detail::ClassTarget>
CsvDataset<X, Y> load_csv(const std::filesystem::path& path, const CsvOptions& options = {}) {
  using T = typename detail::Typed<X>::Element;
  using U = typename detail::Typed<Y>::Element;
  constexpr bool has_classes = std::same_as<Y, detail::ClassTarget>;
  constexpr bool are_real = concepts::Scalar<T> && (has_classes || concepts::Scalar<U>);
  static_assert(are_real, "load_csv needs an input of reals, and a target of reals or one class");
  static_assert(!detail::has_dynamic_field<detail::List<X, Y>>, "load_csv needs static shapes");
  constexpr bool has_floats = std::same_as<T, float> || std::same_as<U, float>;
  using Narrowest = std::conditional_t<has_floats, float, double>;
  return detail::DatasetMaker::make<CsvDataset<X, Y>>(
      detail::read_csv(path, options,
                       {.input_size = detail::to_size(detail::ShapeOf<X>::size),
                        .label_size = detail::to_size(detail::ShapeOf<Y>::size),
                        .has_classes = has_classes,
                        .largest = (std::numeric_limits<Narrowest>::max)()}));
}

/// Returns a `Batch` to predict from, with a sample for each row of a CSV file that has no labels.
/// It reads and throws as `load_csv` does, and also throws if the options set `label` or `classes`.
template <detail::Field X>
detail::HostBatch<X, float> load_csv_inputs(const std::filesystem::path& path,
                                            const CsvOptions& options = {}) {
  using T = typename detail::Typed<X>::Element;
  static_assert(concepts::Scalar<T>, "load_csv_inputs needs an input of reals");
  static_assert(!detail::ShapeOf<X>::is_dynamic, "load_csv_inputs needs a static shape");
  const detail::CsvRequest request{.input_size = detail::to_size(detail::ShapeOf<X>::size),
                                   .largest = static_cast<double>((std::numeric_limits<T>::max)())};
  return detail::csv_batch<X>(detail::read_csv_inputs(path, options, request));
}

/// Returns a `Batch` for `model.predict`. It takes the columns that `model.columns()` names, in
/// that order, wherever the file has them, and leaves out the others. The options choose the
/// columns instead if they set `inputs`, if `header` is false, or if the model has no column names.
/// Throws as the overload without a model does, for example if the file lacks one of the names.
template <concepts::Model M>
  requires detail::Field<typename M::Input>
auto load_csv_inputs(const std::filesystem::path& path, const M& model, CsvOptions options = {}) {
  if (options.inputs.all.empty() && options.header.value_or(true)) options.inputs = model.columns();
  return load_csv_inputs<detail::Typed<typename M::Input, typename M::Scalar>>(path, options);
}

}  // namespace lamina::inline LAMINA_ISA
