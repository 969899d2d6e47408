// `look_up` finds, at compile time, the output shape of the layer or composition with a given path.
// It gives `Model::predict<"layer1.0">` its return type, and makes an unknown path a compile error.
//
// It uses `lower_network` (lowering.hpp), which walks the network and calls a "builder": `enter`
// before each named child, `add` for each layer, and `leave` after the child. `Start` is the types
// of the network's inputs. An `Unmet` is a failed compile-time check, which is passed along and
// reported later.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lamina/network/lowering/signature.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// PathFinder is a builder that searches for one path. Each time the walk enters
// a child whose name is the next word of the path, it removes that word. The search ends when the
// walk first leaves a child that matched, and it has succeeded if no words are left by then.
struct PathFinder {
  // This is the part of the path that has not been matched yet.
  std::string_view rest;
  int depth = 0;
  // This is the number of words that have been matched.
  int matched_depth = 0;
  // The search is finished once the walk has left a child that matched.
  bool finished = false;
  bool found = false;
  // This says that the path leads into a traced layer, whose insides only the constructor sees.
  bool enters_traced_layer = false;
  // These give the shape and the element type of the output that was found.
  std::array<Index, 8> extents{};
  std::size_t rank = 0;
  DType element = DType::f32;
  bool is_boolean = false;

  template <concepts::Layer L, Field... In>
  static constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    return 0;
  }

  constexpr void add_traced(std::string_view /*name*/) {
    if (depth == matched_depth && !finished && !rest.empty()) enters_traced_layer = true;
  }

  constexpr void enter(Printable auto name, const WeightSharing& /*sharing*/) {
    const std::string_view word = rest.substr(0, rest.find('.'));
    if (depth++ != matched_depth || finished || rest.empty() || rest.ends_with('.') ||
        !is_name(word, name))
      return;
    ++matched_depth;
    rest.remove_prefix((std::min)(word.size() + 1, rest.size()));
  }

  constexpr void leave(std::span<const std::size_t> outputs, const ValueType& type) {
    if (depth-- != matched_depth || std::exchange(finished, true)) return;
    found = rest.empty() && outputs.size() == 1;
    rank = type.shape.size();
    std::copy(type.shape.begin(), type.shape.end(), extents.begin());
    element = type.type;
    is_boolean = type.is_boolean;
  }

  // Returns whether a word of the path is a child's name, which is either text or a position.
  static constexpr bool is_name(std::string_view word, std::string_view name) {
    return word == name;
  }
  static constexpr bool is_name(std::string_view word, Index position) {
    for (; word.size() > 1 && position >= 10; position /= 10, word.remove_suffix(1)) {
      if (word.back() - '0' != position % 10) return false;
    }
    return word.size() == 1 && position < 10 && word[0] - '0' == position;
  }
};

// This is the finder after it has walked the whole network.
template <concepts::Layer Net, class Start, Name Path>
inline constexpr PathFinder path_search = [] {
  PathFinder finder{.rest = Path.letters};
  lower_network<Net, Start>(finder);
  return finder;
}();

// This type only shows the path in the compile error.
template <Name Path>
struct RequestedName {};

// This is the field with the shape S and the element type that `leave` gave a PathFinder.
template <DType Element, bool IsBoolean, concepts::Shape S>
using FoundField = std::conditional_t<
    Element == DType::f32, S,
    Of<std::conditional_t<Element == DType::i64, std::int64_t,
                          std::conditional_t<Element == DType::i32, std::int32_t,
                                             std::conditional_t<IsBoolean, bool, std::uint8_t>>>,
       S>>;

// Returns the Values that come out of the layer at `Path`, or an Unmet if there is no such layer.
// If the network itself has a mistake, which Model reports, this returns a stand-in and adds no
// error.
template <concepts::Layer Net, class Start, Name Path>
constexpr auto look_up() {
  if constexpr (is_unmet<NetworkResult<Net, Start>>) {
    return InvalidOutputs<1>{};
  } else if constexpr (path_search<Net, Start, Path>.found) {
    return []<std::size_t... Axes>(std::index_sequence<Axes...>) {
      return Values<FoundField<path_search<Net, Start, Path>.element,
                               path_search<Net, Start, Path>.is_boolean,
                               Shape<path_search<Net, Start, Path>.extents[Axes]...>>>{};
    }(std::make_index_sequence<path_search<Net, Start, Path>.rank>{});
  } else if constexpr (path_search<Net, Start, Path>.enters_traced_layer) {
    return with_error_types<RequestedName<Path>>(LAMINA_NEEDS(
        false,
        "predict cannot see inside a traced layer at compile time; give the shape of one sample, "
        "as in predict<name, Shape<8>>(x)"));
  } else {
    return with_error_types<RequestedName<Path>>(LAMINA_NEEDS(
        false,
        "predict needs the name of a layer of the model, with one output of its scalar or of "
        "integers"));
  }
}

// Returns the Values that `predict<Path, Given>` returns in a model whose scalar type is T. `Given`
// is `void` if the user gave no field, which is then looked up.
template <concepts::Layer Net, class Start, ModelScalar T, Name Path, class Given>
constexpr auto named_output() {
  if constexpr (std::is_void_v<Given>) {
    return look_up<Net, Start, Path>();
  } else if constexpr (Field<Given>) {
    return as_outputs(Values<Untyped<Given, T>>{});
  } else {
    return with_error_types<Given>(
        LAMINA_NEEDS(false, "predict needs the Shape or the Of of one sample after the name"));
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
