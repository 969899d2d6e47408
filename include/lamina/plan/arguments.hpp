// This file turns a built-in layer's template arguments into text, such as "(8, [3, 3], no_bias)".
// A checkpoint stores that text, to detect that it is being resumed with another network. The text
// therefore depends on no compiler and on no name in the source, and it must never change.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

#include "lamina/core/access.hpp"
#include "lamina/core/text.hpp"
#include "lamina/layers/conv/window.hpp"
#include "lamina/layers/options.hpp"
#include "lamina/layers/reshaping.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// An Argument is one template argument of a layer: a positional number or Extent, or an option.
struct Argument {
  bool is_option = false;
  OptionKind kind{};
  // An option that is a switch has no numbers, an Extent has two, and anything else has one.
  int numbers = 0;
  double first = 0;
  double second = 0;
  bool is_same_padding = false;
};

template <class Value>
constexpr Argument as_argument([[maybe_unused]] Value value) {
  if constexpr (std::same_as<Value, bool>) {
    return Argument{};
  } else if constexpr (std::same_as<Value, Extent>) {
    return Argument{.numbers = 2,
                    .first = static_cast<double>(value.height),
                    .second = static_cast<double>(value.width)};
  } else if constexpr (std::same_as<Value, Real>) {
    return Argument{.numbers = 1, .first = value.value};
  } else {
    return Argument{.numbers = 1, .first = static_cast<double>(value)};
  }
}

// An Arguments lists all the template arguments of one layer.
struct Arguments {
  // This is false for a user's layer, and for a built-in layer that does not list its arguments.
  bool known = false;
  std::size_t count = 0;
  std::array<Argument, 10> list{};

  constexpr void add(const Argument& argument) {
    if (count < list.size()) list[count++] = argument;
  }

  template <class Given>
  constexpr void add_option() {
    if constexpr (std::is_base_of_v<AnyOption, Given>) {
      Argument option = as_argument(Given::value);
      option.is_option = true;
      option.kind = Given::kind;
      option.is_same_padding = std::is_base_of_v<SamePadding, Given>;
      add(option);
    }
  }
};

template <class... Options, class... Values>
constexpr Arguments list_arguments(Values... values) {
  Arguments arguments{.known = true};
  (arguments.add(as_argument(values)), ...);
  (arguments.add_option<Options>(), ...);
  return arguments;
}

// C++ cannot match a template with arbitrary kinds of parameter, so `arguments_of` has one overload
// for each form that the template of a built-in layer has.

template <template <class...> class L, class... Options>
constexpr Arguments arguments_of(const L<Options...>* /*layer*/) {
  return list_arguments<Options...>();
}
template <template <Index, class...> class L, Index A, class... Options>
constexpr Arguments arguments_of(const L<A, Options...>* /*layer*/) {
  return list_arguments<Options...>(A);
}
template <template <Extent, class...> class L, Extent A, class... Options>
constexpr Arguments arguments_of(const L<A, Options...>* /*layer*/) {
  return list_arguments<Options...>(A);
}
template <template <Real, class...> class L, Real A, class... Options>
constexpr Arguments arguments_of(const L<A, Options...>* /*layer*/) {
  return list_arguments<Options...>(A);
}
template <template <Index, Index, class...> class L, Index A, Index B, class... Options>
constexpr Arguments arguments_of(const L<A, B, Options...>* /*layer*/) {
  return list_arguments<Options...>(A, B);
}
template <template <Index, Extent, class...> class L, Index A, Extent B, class... Options>
constexpr Arguments arguments_of(const L<A, B, Options...>* /*layer*/) {
  return list_arguments<Options...>(A, B);
}
// This pointer is not const, which makes the overload the better match where Index is int.
template <int... Axes>
constexpr Arguments arguments_of(Permute<Axes...>* /*layer*/) {
  return list_arguments<>(Axes...);
}

// Returns the arguments of a layer that offers a pointer to its own type as its `spelling`.
template <class Layer>
constexpr Arguments arguments_of_built_in() {
  if constexpr (requires { PartAccess::spelling<Layer>(); }) {
    return detail::arguments_of(decltype(PartAccess::spelling<Layer>()){});
  } else {
    return Arguments{};
  }
}

// Returns the text of one argument's value. A whole number is written without a decimal point.
inline std::string stored_value(const Argument& argument) {
  const auto number = [](double value) {
    const bool whole = std::abs(value) < 1e15 && value == std::trunc(value);
    return whole ? text(static_cast<Index>(value)) : text(value);
  };
  if (argument.is_same_padding) return "same";
  if (argument.numbers != 2) return number(argument.first);
  return text('[', number(argument.first), ", ", number(argument.second), ']');
}

// Returns text such as "(8, [3, 3], no_bias, stride = [2, 2])". The options are sorted, since the
// order in which a user writes them means nothing.
LAMINA_LAZY std::string stored_text(const Arguments& arguments) {
  std::string words;
  const auto add = [&](const std::string& one) { words += text(words.empty() ? "" : ", ", one); };
  std::vector<std::string> options;
  for (std::size_t i = 0; i < arguments.count; ++i) {
    const Argument& one = arguments.list[i];
    const std::string value = stored_value(one);
    if (one.is_option) {
      options.push_back(text(stored_name(one.kind), one.numbers > 0 ? " = " + value : ""));
    } else {
      add(value);
    }
  }
  std::sort(options.begin(), options.end());
  for (const std::string& option : options) add(option);
  return text('(', words, ')');
}

}  // namespace lamina::inline LAMINA_ISA::detail
