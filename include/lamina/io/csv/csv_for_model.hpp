// A table to predict from, with its columns in a model's order.
#pragma once

#include <filesystem>

#include "lamina/io/csv/csv.hpp"
#include "lamina/model/concept.hpp"

namespace lamina::inline LAMINA_ISA {

/// A `Batch` for `model.predict`, whose columns are `model.columns()`, wherever the file has them.
/// Other columns are left out. The options choose them instead if they have `inputs`, if `header`
/// is false, or if the model has no columns. Throws as the form without a model does, as when the
/// file lacks one of the names.
template <concepts::Model M>
  requires detail::Field<typename M::Input>
auto load_csv_inputs(const std::filesystem::path& path, const M& model, CsvOptions options = {}) {
  if (options.inputs.all.empty() && options.header.value_or(true)) options.inputs = model.columns();
  return load_csv_inputs<detail::Typed<typename M::Input, typename M::Scalar>>(path, options);
}

}  // namespace lamina::inline LAMINA_ISA
