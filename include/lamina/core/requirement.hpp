// Defines compile-time checks whose failure is a value, which can be passed on and reported later.
//
// A `static_assert` that failed deep inside a network would print every level of nesting, and then
// all the errors that follow from it. So a check returns a result instead: `Met`, or an `Unmet`
// that holds the failing `static_assert` inside a generic lambda that has not been instantiated. A
// bad layer's `Unmet` flows through the rest of the network in place of a shape, and `Model`
// finally reports it with `require_met`. The message is then short at any depth, and no other
// errors follow.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/core/access.hpp"
#include "lamina/core/platform/needs_macro.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `never` is always false, but a `static_assert` on it fails only when its template is
// instantiated.
template <class...>
inline constexpr bool never = false;

// `Met` is the result of a check that passed.
struct Met {};
// `Unmet` is the result of a check that failed. Instantiating the call operator of `ErrorLambda`
// gives the compile error, in which the compiler prints the types `Got`.
template <class ErrorLambda, class... Got>
struct Unmet {
  using Error = ErrorLambda;
};

template <class T>
inline constexpr bool is_unmet = false;
template <class ErrorLambda, class... Got>
inline constexpr bool is_unmet<Unmet<ErrorLambda, Got...>> = true;

// Makes the result of one `LAMINA_NEEDS`. Only the lambda's type is kept.
template <bool Holds, std::default_initializable ErrorLambda>
constexpr auto need(ErrorLambda /*error*/) {
  return std::conditional_t<Holds, Met, Unmet<ErrorLambda>>{};
}

// Joining two results with `&&` gives the first that failed, or `Met` if both passed.
template <class Next>
constexpr Next operator&&(Met /*first*/, Next next) {
  return next;
}
template <class Next, class... Parts>
constexpr Unmet<Parts...> operator&&(Unmet<Parts...> first, Next /*next*/) {
  return first;
}

// Returns the same result, with the types `Got` attached for its error message to show.
template <class... Got>
constexpr Met with_error_types(Met result) {
  return result;
}
template <class... Got, class ErrorLambda>
constexpr Unmet<ErrorLambda, Got...> with_error_types(Unmet<ErrorLambda> /*result*/) {
  return {};
}

// Checks the `requirements` of a layer, loss or transform against `Got`, the types that it was
// given. A part that declares no requirements always passes.
template <class Part, class... Got>
constexpr auto check_requirements() {
  if constexpr (requires { PartAccess::requirements<Part, Got...>(); }) {
    return with_error_types<Part, Got...>(PartAccess::requirements<Part, Got...>());
  } else {
    return Met{};
  }
}

// Returns true for `Met`. For an `Unmet`, it raises the compile error and returns false. Put the
// code that depends on the check under `if constexpr (require_met(...))`, so that no more errors
// follow.
constexpr bool require_met(Met /*result*/) { return true; }
template <class ErrorLambda, class... Got>
constexpr auto require_met(Unmet<ErrorLambda, Got...> /*result*/) {
  using Reported [[maybe_unused]] = decltype(ErrorLambda{}.template operator()<Got...>());
  return false;
}

}  // namespace lamina::inline LAMINA_ISA::detail
