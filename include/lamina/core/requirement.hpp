// Compile-time requirements that can be tested quietly and reported later. A static_assert deep in
// a network would print every level of nesting, and the errors that follow from it.
#pragma once

#include <concepts>

/// One requirement of a layer or a loss, written like a `static_assert`. Join several with `&&`;
/// the first that does not hold is the compile error.
#define LAMINA_NEEDS(condition, message) \
  ::lamina::detail::need<(condition)>(   \
      []<class... Got>() { static_assert(::lamina::detail::never<Got...>, message); })

namespace lamina::detail {

template <class...>
inline constexpr bool never = false;

struct Met {};

// Calling a Complaint is the compile error, and its template arguments appear in the message.
template <class Complaint>
struct Unmet {
  using Type = Complaint;
};

template <bool Holds, std::default_initializable Complaint>
constexpr auto need(Complaint /*complaint*/) {
  if constexpr (Holds) {
    return Met{};
  } else {
    return Unmet<Complaint>{};
  }
}

template <class Next>
constexpr Next operator&&(Met /*first*/, Next next) {
  return next;
}
template <class Complaint, class Next>
constexpr Unmet<Complaint> operator&&(Unmet<Complaint> first, Next /*next*/) {
  return first;
}

// Met, or the first of Part::requirements<Got...>() that is not. A part need not have any.
template <class Part, class... Got>
constexpr auto verdict() {
  if constexpr (requires { Part::template requirements<Got...>(); }) {
    return Part::template requirements<Got...>();
  } else {
    return Met{};
  }
}

}  // namespace lamina::detail
