// A built-in layer's template arguments, as text that no compiler and no name in the source
// affects. Checkpoints hold this text, so what it says of a layer must never change.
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
#include "lamina/layers/options.hpp"
#include "lamina/layers/reshaping.hpp"
#include "lamina/layers/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct Argument {
  bool is_option = false;
  OptionKind kind{};
  int numbers = 0;  // none for a switch, and two for an Extent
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

struct Arguments {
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

// One for each form that a layer's template has.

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
// It is not const, so that it is the better match where Index is int.
template <int... Axes>
constexpr Arguments arguments_of(Permute<Axes...>* /*layer*/) {
  return list_arguments<>(Axes...);
}

template <class Layer>
constexpr Arguments arguments_of_built_in() {
  if constexpr (requires { PartAccess::spelling<Layer>(); }) {
    return detail::arguments_of(decltype(PartAccess::spelling<Layer>()){});
  } else {
    return Arguments{};
  }
}

LAMINA_LAZY std::string stored_value(const Argument& argument) {
  const auto number = [](double value) {
    const bool whole = std::abs(value) < 1e15 && value == std::trunc(value);
    return whole ? text(static_cast<Index>(value)) : text(value);
  };
  if (argument.is_same_padding) return "same";
  if (argument.numbers != 2) return number(argument.first);
  return text('[', number(argument.first), ", ", number(argument.second), ']');
}

// As in "(8, [3, 3], no_bias, stride = [2, 2])". Options are sorted, since their order means
// nothing.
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
