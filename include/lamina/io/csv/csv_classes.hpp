// Turns the labels of a CSV table into class indices. Unless the user lists the classes, the labels
// decide them:
//
//   Labels          Class names     Indices
//   0, 2, 1.0       none            0, 2, 1
//   1, -1           "-1", "1"       1, 0
//   dog, cat        "cat", "dog"    1, 0
#pragma once

#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "lamina/io/csv/csv_layout.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Records where one label occurs: the first line of the file that has it, and all its samples.
struct CsvLabel {
  std::size_t line = 0;
  std::vector<std::size_t> rows;
};
// Maps each label, as the file spells it, to its occurrences.
using CsvLabels = std::map<std::string, CsvLabel>;

// Returns the plainest spelling of a label that is a number, so that "1.0" and "+1" both become
// "1". Any other label is returned unchanged, and so is a number too large for a double to hold
// exactly.
LAMINA_LAZY std::string canonical_label(const std::string& label, char decimal_mark) {
  double value = 0;
  const char other = decimal_mark == '.' ? ',' : '.';
  if (!read_number(label, decimal_mark, value) && !read_number(label, other, value)) return label;
  if (std::isnan(value) || std::abs(value) >= 0x1p53) return label;
  return value == std::trunc(value) ? text(static_cast<Index>(value)) : text(value);
}

// Returns the names of the classes that the labels imply, or an empty list if the labels are class
// indices already. Throws for labels that are probably mistakes: a missing value, a fraction, text
// among numbers, or two spellings of one word, such as "Cat" and "cat".
LAMINA_LAZY std::vector<std::string> find_classes(const CsvLabels& labels,
                                                  const CsvLayout<>& layout, char decimal_mark) {
  // This maps each whole number among the labels to a line that has it.
  std::map<Index, std::size_t> numbers;
  std::map<std::string, std::string> by_fuzzy_key;
  std::vector<std::string> names;
  const auto location = [&](const std::string& label) {
    return layout.location(labels.at(label).line, layout.labels[0]) + in_quotes(label);
  };
  for (const auto& [label, occurrences] : labels) {
    Index number = 0;
    if (means_missing(label)) fail(location(label), " is a missing label. Remove the row");
    if (parse_cell(canonical_label(label, decimal_mark), number)) {
      numbers.emplace(number, occurrences.line);
    } else if (is_number(label)) {
      fail(location(label), " is not the number of a class. List the classes, or for a regression ",
           "give load_csv the target's shape");
    } else if (const auto [other, is_new] = by_fuzzy_key.emplace(fuzzy_key(label), label); is_new) {
      names.push_back(label);
    } else {
      fail(location(label), " is almost ", in_quotes(other->second),
           ". Spell them alike, or list both in classes");
    }
  }
  if (numbers.empty()) return names;
  if (!names.empty()) {
    fail(location(names[0]), " is text, but line ", numbers.begin()->second,
         " has a number. If both are names, list the classes");
  }
  if (numbers.begin()->first >= 0 && numbers.rbegin()->first < Index{1} << 31) return {};
  for (const auto& number : numbers) names.push_back(text(number.first));
  return names;
}

// Sets each sample's target to the index of its class. A label belongs to the class with the same
// spelling, or else to the first class with the same value, so "1.0" belongs to "1". If `classes`
// is empty, the label's value is the index. Throws if a label belongs to no class.
LAMINA_LAZY void assign_class_indices(const CsvLabels& labels,
                                      const std::vector<std::string>& classes,
                                      const CsvLayout<>& layout, char decimal_mark,
                                      std::vector<double>& targets) {
  ClassNumbers numbers = class_numbers(classes, layout.file);
  for (const std::string& name : classes)
    numbers.emplace(canonical_label(name, decimal_mark), numbers[name]);
  for (const auto& [label, occurrences] : labels) {
    const std::string name = numbers.contains(label) ? label : canonical_label(label, decimal_mark);
    if (classes.empty()) parse_cell(name, numbers[name]);
    if (!numbers.contains(name)) {
      fail(layout.location(occurrences.line, layout.labels[0]), in_quotes(label),
           " is not among the classes ", listed_in_quotes(classes));
    }
    for (const std::size_t row : occurrences.rows)
      targets[row] = static_cast<double>(numbers[name]);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
