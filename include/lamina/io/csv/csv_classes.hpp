// Gives a number to each label of a table.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/io/class_numbers.hpp"
#include "lamina/io/csv/csv_layout.hpp"
#include "lamina/io/csv/csv_rows.hpp"

namespace lamina::detail {

// What two spellings of one label share. It ignores case, spaces, a full stop at the end, the
// accents of Latin-1 whether composed or not, and whether letters are full-width.
LAMINA_RARE std::string outline_of(std::string_view label) {
  constexpr std::string_view from_0xc0 = "aaaaaa.ceeeeiiii.nooooo..uuuuy..";
  std::string plain;
  if (label.ends_with('.')) label.remove_suffix(1);
  while (!label.empty()) {
    const std::string_view letter = label.substr(0, (std::max)(utf8_length(label), std::size_t{1}));
    label.remove_prefix(letter.size());
    const unsigned low = static_cast<unsigned char>(letter.back()) & 0x3FU;
    if (letter.starts_with('\xC3') && from_0xc0[low % 32] != '.') {
      plain += from_0xc0[low % 32];
    } else if (letter.starts_with("\xEF\xBC") || (letter.starts_with("\xEF\xBD") && low < 31)) {
      plain += static_cast<char>((letter[1] == '\xBC' ? 0x20 : 0x60) + low);
    } else if (!letter.starts_with('\xCC')) {
      plain += letter;
    }
  }
  plain = folded(plain);
  std::erase(plain, ' ');
  return plain;
}

class CsvClasses {
 public:
  LAMINA_RARE explicit CsvClasses(const CsvLayout& layout)
      : layout_(layout), column_(layout.labels().empty() ? 0 : layout.labels()[0]) {}

  LAMINA_LAZY void add(const CsvRows& row) {
    const std::string_view name = row.cell(column_);
    auto found = labels_.find(name);
    if (found == labels_.end()) found = labels_.emplace(name, Label{.line = row.line()}).first;
    ++found->second.count;
    rows_.push_back(&found->second);
  }

  // Appends each row's class to `numbers`. Returns the names, or none if the labels are numbers.
  LAMINA_RARE std::vector<std::string> finish(const std::vector<std::string>& given,
                                              std::string_view file, char mark,
                                              std::vector<double>& numbers) {
    std::vector<std::string> names = given;
    if (!given.empty()) {
      number_as(given, file);
    } else {
      check_guess_about_header();
      if (!number_by_value(mark)) names = number_in_order();
    }
    for (const Label* label : rows_) numbers.push_back(label->number);
    return names;
  }

 private:
  struct Label {
    std::size_t line = 0;  // the first that has it
    std::size_t count = 0;
    double number = 0;
  };

  LAMINA_RARE void number_as(const std::vector<std::string>& given, std::string_view file) {
    const ClassNumbers numbers = class_numbers(given, file);
    for (auto& [name, label] : labels_) {
      const auto found = numbers.find(name);
      if (found == numbers.end()) {
        refuse(label, name, " is not among the classes " + listed_in_quotes(given));
      }
      label.number = static_cast<double>(found->second);
    }
  }

  // Returns false if none is a number.
  LAMINA_RARE bool number_by_value(char mark) {
    const Label* numeric = nullptr;
    for (auto& [name, label] : labels_) {
      if (means_missing(name)) refuse(label, name, " is a missing label. Remove the row");
      if (!read_number(name, mark, label.number)) {
        if (!is_number(name)) continue;
        refuse(label, name,
               text(" is not a number in a file whose decimal mark is '", mark,
                    "'. If it is a name, list the classes"));
      }
      numeric = &label;
      if (label.number < 0 || label.number >= 0x1p31 || label.number != std::trunc(label.number)) {
        refuse(label, name,
               " is not the number of a class. List the classes, or for a regression "
               "give load_csv the target's shape");
      }
    }
    for (auto& [name, label] : labels_) {
      if (numeric == nullptr || read_number(name, mark, label.number)) continue;
      refuse(label, name,
             text(" is text, but line ", numeric->line,
                  " has a number. If both are names, list the classes"));
    }
    return numeric != nullptr;
  }

  LAMINA_RARE std::vector<std::string> number_in_order() {
    std::vector<std::string> names;
    ClassNumbers alike;
    for (auto& [name, label] : labels_) {
      const auto [other, is_new] = alike.emplace(outline_of(name), std::ssize(names));
      if (!is_new) {
        refuse(label, name,
               text(" is almost ", in_quotes(names[to_size(other->second)]),
                    ". Spell them alike, or list both in classes"));
      }
      label.number = static_cast<double>(names.size());
      names.push_back(name);
    }
    return names;
  }

  // A header has no class for its label, and "2019,2020,grade" is probably no row of data.
  LAMINA_RARE void check_guess_about_header() const {
    if (!layout_.header_is_guessed()) return;
    if (!layout_.header().empty()) {
      if (labels_.contains(layout_.header()[column_])) layout_.refuse_as_unclear();
      return;
    }
    if (rows_.size() == 1) return;
    bool first_is_odd = false;
    std::size_t alone = 0;
    for (const auto& [name, label] : labels_) {
      if (label.count > 1) continue;
      ++alone;
      if (&label == rows_.front()) first_is_odd = !is_number(name);
    }
    if (first_is_odd && (alone == 1 || layout_.inputs_count_from_zero()))
      layout_.refuse_as_unclear();
  }

  LAMINA_RARE [[noreturn]] void refuse(const Label& label, std::string_view name,
                                       std::string_view cause) const {
    fail(layout_.place(label.line, column_), in_quotes(name), cause);
  }

  const CsvLayout& layout_;
  std::size_t column_;
  std::map<std::string, Label, std::less<>> labels_;
  std::vector<const Label*> rows_;
};

}  // namespace lamina::detail
