// A small table with named columns and classes, which can be written in any order.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "lamina/io/csv/csv.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace flowers {

using namespace lamina;
using Names = std::vector<std::string>;
using Row = Shape<3>;
using Net = Sequential<Linear<6>, Tanh, Linear<3>>;
using Classifier = Model<Net, Row>;

inline const Names species{"aster", "iris", "rose"};
inline constexpr FitOptions briefly{.epochs = 1};
inline constexpr FitOptions fully{.epochs = 20, .batch_size = 10};

// Ten rows for each of `kinds`. The measure of kind k is large only in column k of length, width
// and height. Any other column that is not listed here holds the row's number.
inline std::string table(const Names& columns, const std::vector<std::size_t>& kinds = {0, 1, 2},
                         const Names& labels = species) {
  std::string lines;
  for (const std::string& column : columns) lines += (lines.empty() ? "" : ",") + column;
  for (const std::size_t kind : kinds) {
    for (std::size_t row = 0; row < 10; ++row) {
      const auto measure = [&](std::size_t place) {
        return detail::text(place == kind ? 2 : 0, '.', (row * (place + 3) + place) % 10);
      };
      const std::map<std::string, std::string> cells{
          {"length", measure(0)},   {"width", measure(1)}, {"height", measure(2)},
          {"x", measure(1)},        {"y", measure(2)},     {"z", measure(0)},
          {"species", labels[kind]}};
      char separator = '\n';
      for (const std::string& column : columns) {
        lines += separator + (cells.contains(column) ? cells.at(column) : detail::text(row % 3));
        separator = ',';
      }
    }
  }
  return lines + '\n';
}

inline const Names usual{"length", "width", "height", "species"};
inline const Names rotated{"width", "height", "length", "species"};

template <class Target = Of<std::int64_t, Shape<>>>
CsvDataset<Row, Target> loaded(const std::string& contents, const CsvOptions& options = {}) {
  const support::Scratch scratch;
  return load_csv<Row, Target>(scratch.write("flowers.csv", contents), options);
}

inline std::string without_header(const std::string& contents) {
  return contents.substr(contents.find('\n') + 1);
}

struct Student {
  Classifier model{Seed{1}};
  Trainer<Classifier, CrossEntropyLoss, SGD> trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.3}};
};

}  // namespace flowers
