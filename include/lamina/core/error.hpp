#pragma once

#include <initializer_list>
#include <stdexcept>

#include "lamina/core/text.hpp"

namespace lamina {

/// What Lamina throws for every mistake that the compiler cannot see, in release builds too.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

[[noreturn]] LAMINA_NOINLINE inline void fail_with(std::initializer_list<AnyPart> parts) {
  throw Error(text_of(parts));
}

// Throws an Error whose message is the parts, joined.
template <Printable... Parts>
[[noreturn]] LAMINA_INLINE void fail(const Parts&... parts) {
  fail_with({AnyPart{parts}...});
}

}  // namespace lamina::inline LAMINA_ISA::detail
