// Compile-time requirements that can be tested quietly and reported later. A static_assert deep in
// a network would print every level of nesting, and the errors that follow from it.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/core/access.hpp"

/// One requirement of a layer or a loss, written like a `static_assert`. Join several with `&&`;
/// the first that does not hold is the compile error.
#define LAMINA_NEEDS(condition, message) \
  ::lamina::detail::need<(condition)>(   \
      []<class... WhatItGot>() { static_assert(::lamina::detail::never<WhatItGot...>, message); })

namespace lamina::inline LAMINA_ISA::detail {

template <class...>
inline constexpr bool never = false;

// A verdict is Met, or an Unmet. Calling its Complaint is the compile error, which shows `Got`.
struct Met {};
template <class Complaint, class... Got>
struct Unmet {};

template <class T>
inline constexpr bool is_unmet = false;
template <class Complaint, class... Got>
inline constexpr bool is_unmet<Unmet<Complaint, Got...>> = true;

template <bool Holds, std::default_initializable Complaint>
constexpr auto need(Complaint /*complaint*/) {
  return std::conditional_t<Holds, Met, Unmet<Complaint>>{};
}

template <class Next>
constexpr Next operator&&(Met /*first*/, Next next) {
  return next;
}
template <class Next, class... Parts>
constexpr Unmet<Parts...> operator&&(Unmet<Parts...> first, Next /*next*/) {
  return first;
}

// The same verdict, with the types that its error should show.
template <class... Got>
constexpr Met about(Met verdict) {
  return verdict;
}
template <class... Got, class Complaint>
constexpr Unmet<Complaint, Got...> about(Unmet<Complaint> /*verdict*/) {
  return {};
}

// The verdict of a layer or a loss on what it got. It need not have any requirements.
template <class Part, class... Got>
constexpr auto verdict_of() {
  if constexpr (requires { PartAccess::requirements<Part, Got...>(); }) {
    return about<Part, Got...>(PartAccess::requirements<Part, Got...>());
  } else {
    return Met{};
  }
}

// Reports a verdict. Code that depends on it goes under `if constexpr`, so nothing cascades.
constexpr bool holds(Met /*verdict*/) { return true; }
template <class Complaint, class... Got>
constexpr auto holds(Unmet<Complaint, Got...> /*verdict*/) {
  using Reported [[maybe_unused]] = decltype(Complaint{}.template operator()<Got...>());
  return false;
}

}  // namespace lamina::inline LAMINA_ISA::detail
