// Defines the library's one exception type, and `fail`, which builds a message and throws it.
#pragma once

#include <initializer_list>
#include <stdexcept>

#include "lamina/core/text.hpp"

namespace lamina {

/// `Error` is the exception that Lamina throws for every mistake that the compiler cannot detect.
/// The checks run in release builds too.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

[[noreturn]] LAMINA_NOINLINE inline void fail_with(std::initializer_list<AnyPart> parts) {
  throw Error(text_of(parts));
}

// Throws an `Error` whose message is the arguments joined together, as in
// `fail("expected ", 3, " rows")`. The arguments' types are erased, so each use compiles to little
// more than one call.
template <Printable... Parts>
[[noreturn]] LAMINA_INLINE void fail(const Parts&... parts) {
  fail_with({AnyPart{parts}...});
}

}  // namespace lamina::inline LAMINA_ISA::detail
