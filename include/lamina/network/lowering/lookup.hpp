// Finds, while compiling, the output of the layer or composition with a given path.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/network/lowering/signature.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A builder. It follows the path as far as the names that it is inside agree with it.
struct PathFinder {
  std::string_view rest;
  int depth = 0;
  int agreed = 0;
  bool lost = false;  // it has left a composition on the path without finding the end
  bool found = false;
  std::array<Index, 8> extents{};
  std::size_t rank = 0;

  template <concepts::Layer L, Field... In>
  static constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    return 0;
  }

  constexpr void enter(Printable auto name, const WeightSharing& /*sharing*/) {
    const std::string_view head = rest.substr(0, rest.find('.'));
    if (depth++ != agreed || lost || rest.empty() || rest.ends_with('.') || !spells(head, name))
      return;
    ++agreed;
    rest.remove_prefix((std::min)(head.size() + 1, rest.size()));
  }

  constexpr void leave(std::span<const std::size_t> outputs, std::span<const Index> shape) {
    if (depth-- != agreed || std::exchange(lost, true)) return;
    found = rest.empty() && outputs.size() == 1;
    rank = shape.size();
    std::copy(shape.begin(), shape.end(), extents.begin());
  }

  static constexpr bool spells(std::string_view word, std::string_view name) {
    return word == name;
  }
  static constexpr bool spells(std::string_view word, Index position) {
    for (; word.size() > 1 && position >= 10; position /= 10, word.remove_suffix(1)) {
      if (word.back() - '0' != position % 10) return false;
    }
    return word.size() == 1 && position < 10 && word[0] - '0' == position;
  }
};

template <concepts::Layer Net, class Start, Name Path>
inline constexpr PathFinder finding = [] {
  PathFinder finder{.rest = Path.letters};
  lower_network<Net, Start>(finder);
  return finder;
}();

template <Name Path>
struct Wanted {};

// The Values or the Unmet that comes out there.
template <concepts::Layer Net, class Start, Name Path>
constexpr auto look_up() {
  if constexpr (is_unmet<Outcome<Net, Start>>) {
    return InvalidOutputs<1>{};
  } else if constexpr (finding<Net, Start, Path>.found) {
    return []<std::size_t... Axes>(std::index_sequence<Axes...>) {
      return Values<Shape<finding<Net, Start, Path>.extents[Axes]...>>{};
    }(std::make_index_sequence<finding<Net, Start, Path>.rank>{});
  } else {
    return about<Wanted<Path>>(LAMINA_NEEDS(
        false, "predict needs the name of a layer of the model, with one output of its scalar"));
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
