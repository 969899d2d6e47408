// Finds a data set's columns and classes among a model's, by their names.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/core/platform/from_chars.hpp"
#include "lamina/io/class_numbers.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/weights/stored_names.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether a name spells a whole number, as "1", "01" and "1.0" do.
LAMINA_LAZY bool read_whole_number(std::string_view name, Index& number) {
  if (name.starts_with('+')) name.remove_prefix(1);
  const char* end = name.data() + name.size();
  double value = 0;
  const auto result = read_number(name.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end || !(std::abs(value) < 0x1p53)) return false;
  number = static_cast<Index>(value);
  return value == std::trunc(value);
}

// Two spellings of one name have the same key. A column's is as lenient as the CSV reader.
LAMINA_LAZY std::string column_key(std::string_view name) { return folded(as_valid_utf8(name)); }

LAMINA_LAZY std::string class_key(std::string_view name) {
  Index number = 0;
  return read_whole_number(name, number) ? text(number) : as_valid_utf8(name);
}

struct NameKind {
  std::string_view plural;
  std::string (*key)(std::string_view);
  std::string_view advice;
};

// Finds a name in a list by its spelling, or failing that by its key.
class NameFinder {
 public:
  static constexpr Index absent = -1;
  static constexpr Index repeated = -2;

  LAMINA_LAZY NameFinder(std::span<const std::string> names, const NameKind& kind)
      : key_(kind.key) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      add(by_spelling_, names[i], static_cast<Index>(i));
      add(by_key_, key_(names[i]), static_cast<Index>(i));
    }
  }

  LAMINA_LAZY Index find(std::string_view name) const {
    if (const auto same = by_spelling_.find(name); same != by_spelling_.end()) return same->second;
    const std::string key = key_(name);
    const auto alike = by_key_.find(std::string_view{key});
    return alike != by_key_.end() ? alike->second : absent;
  }

 private:
  LAMINA_LAZY static void add(ClassNumbers& places, const std::string& name, Index place) {
    const auto [entry, is_new] = places.emplace(name, place);
    if (!is_new) entry->second = repeated;
  }

  std::string (*key_)(std::string_view);
  ClassNumbers by_spelling_;
  ClassNumbers by_key_;
};

// The place among the model's names of each of the data's. It is empty if nothing has to move, as
// when either has no names. With `needs_all`, the data must have each of the model's.
LAMINA_LAZY std::vector<Index> places_by_name(const std::vector<std::string>& model,
                                              const std::vector<std::string>& data,
                                              const NameKind& kind, bool needs_all) {
  if (model.empty() || data.empty() || model == data) return {};
  const NameFinder finder{model, kind};
  std::vector<Index> places;
  std::vector<bool> taken(model.size());
  std::vector<std::string> unknown;
  bool moves = false;
  for (const std::string& name : data) {
    const Index place = finder.find(name);
    if (place == NameFinder::repeated || (place >= 0 && taken[to_size(place)])) {
      fail("several ", kind.plural, " are called ", in_quotes(name),
           ", so the data set's cannot be matched with the model's. Give each its own name");
    }
    if (place == NameFinder::absent) unknown.push_back(name);
    if (place >= 0) taken[to_size(place)] = true;
    moves = moves || place != static_cast<Index>(places.size());
    places.push_back(place);
  }
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < model.size(); ++i) {
    if (!taken[i]) missing.push_back(model[i]);
  }
  if (!unknown.empty() || (needs_all && !missing.empty())) {
    fail("the data set's ", kind.plural, " are not those that the model was fitted on:",
         unknown.empty() ? "" : "\n  not in the model: ", listed_in_quotes(unknown),
         missing.empty() ? "" : "\n  not in the data set: ", listed_in_quotes(missing), '\n',
         kind.advice);
  }
  return moves ? places : std::vector<Index>{};
}

}  // namespace lamina::inline LAMINA_ISA::detail
