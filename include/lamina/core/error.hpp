#pragma once

#include <stdexcept>

#include "lamina/core/text.hpp"

namespace lamina {

/// What Lamina throws for every mistake that the compiler cannot see, in release builds too.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

// Throws an Error whose message is the parts, joined.
template <Printable... Parts>
[[noreturn]] LAMINA_COLD LAMINA_NOINLINE void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

}  // namespace detail
}  // namespace lamina
