// Loads small tables that are written in a test.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "lamina/io/csv/csv.hpp"
#include "support/catch.hpp"

namespace csv_helpers {

using namespace lamina;
using namespace sample_files;
using Names = std::vector<std::string>;
using Classes = std::vector<std::int64_t>;
using Values = std::vector<float>;

// Two inputs and a class.
inline auto loaded(const std::string& bytes, const CsvOptions& options = {}) {
  const Scratch scratch;
  return load_csv<Shape<2>>(scratch.write("table.csv", bytes), options);
}

inline void check_refused(const std::string& bytes, const std::string& cause,
                          const CsvOptions& options = {}) {
  CAPTURE(bytes);
  CHECK_THROWS_WITH(loaded(bytes, options), Contains("table.csv") && Contains(cause));
}

// A table with no labels.
template <Index Columns = 2>
Values inputs(const std::string& bytes, const CsvOptions& options = {}) {
  const Scratch scratch;
  return values_of(load_csv_inputs<Shape<Columns>>(scratch.write("table.csv", bytes), options));
}

}  // namespace csv_helpers
