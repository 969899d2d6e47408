// Finds a data set's columns and classes among a model's, by their names.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/core/platform/from_chars.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/io/class_numbers.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/weights/stored_names.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether a name spells a whole number, as "1", "01" and "1.0" do, and sets `number` to it.
LAMINA_LAZY bool read_whole_number(std::string_view name, Index& number) {
  if (name.starts_with('+')) name.remove_prefix(1);
  const char* end = name.data() + name.size();
  double value = 0;
  const auto result = read_number(name.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end || !(std::abs(value) < 0x1p53)) return false;
  number = static_cast<Index>(value);
  return value == std::trunc(value);
}

// A key is a normal form that two spellings of the same name share. For a column it ignores the
// same differences as the CSV reader does, and for a class those in how a number is written.
LAMINA_LAZY std::string column_key(std::string_view name) {
  return normalized_name(as_valid_utf8(name));
}

LAMINA_LAZY std::string class_key(std::string_view name) {
  Index number = 0;
  return read_whole_number(name, number) ? text(number) : as_valid_utf8(name);
}

// Describes one of the lists of names. `plural` and `advice` are for error messages.
struct NameKind {
  std::string_view plural;
  std::string (*key)(std::string_view);
  std::string_view advice;
};

// Finds a name in a list by its exact spelling, or failing that by its key.
class NameFinder {
 public:
  static constexpr Index absent = -1;
  static constexpr Index repeated = -2;

  LAMINA_LAZY NameFinder(const std::vector<std::string>& names, const NameKind& kind)
      : key_(kind.key) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      add(by_spelling_, names[i], static_cast<Index>(i));
      add(by_key_, key_(names[i]), static_cast<Index>(i));
    }
  }

  // Returns the name's position in the list, or `absent`, or `repeated` if it is there twice.
  LAMINA_LAZY Index find(std::string_view name) const {
    if (const auto same = by_spelling_.find(name); same != by_spelling_.end()) return same->second;
    const std::string key = key_(name);
    const auto alike = by_key_.find(std::string_view{key});
    return alike != by_key_.end() ? alike->second : absent;
  }

 private:
  LAMINA_LAZY static void add(ClassNumbers& positions, const std::string& name, Index position) {
    const auto [entry, is_new] = positions.emplace(name, position);
    if (!is_new) entry->second = repeated;
  }

  std::string (*key_)(std::string_view);
  ClassNumbers by_spelling_;
  ClassNumbers by_key_;
};

// Returns the position among the model's names of each of the data's names. The result is empty if
// nothing has to move, as when either list is empty. Throws if the data has a name that is unknown
// or ambiguous, or, with `needs_all`, if it lacks one of the model's.
LAMINA_LAZY std::vector<Index> positions_by_name(const std::vector<std::string>& model,
                                                 const std::vector<std::string>& data,
                                                 const NameKind& kind, bool needs_all) {
  if (model.empty() || data.empty() || model == data) return {};
  const NameFinder finder{model, kind};
  std::vector<Index> positions;
  std::vector<bool> taken(model.size());
  std::vector<std::string> unknown;
  bool moves = false;
  for (const std::string& name : data) {
    const Index position = finder.find(name);
    if (position == NameFinder::repeated || (position >= 0 && taken[to_size(position)])) {
      fail("several ", kind.plural, " are called ", in_quotes(name),
           ", so the data set's cannot be matched with the model's. Give each its own name");
    }
    if (position == NameFinder::absent) push_back(unknown, text(name));
    if (position >= 0) taken[to_size(position)] = true;
    moves = moves || position != static_cast<Index>(positions.size());
    push_back(positions, position);
  }
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < model.size(); ++i) {
    if (!taken[i]) push_back(missing, text(model[i]));
  }
  if (!unknown.empty() || (needs_all && !missing.empty())) {
    fail("the data set's ", kind.plural, " are not those that the model was fitted on:",
         unknown.empty() ? "" : "\n  not in the model: ", listed_in_quotes(unknown),
         missing.empty() ? "" : "\n  not in the data set: ", listed_in_quotes(missing), '\n',
         kind.advice);
  }
  return moves ? positions : std::vector<Index>{};
}

}  // namespace lamina::inline LAMINA_ISA::detail
