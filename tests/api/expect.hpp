#pragma once

#include <concepts>

namespace api {

// Pins the type of an expression, with a `&` for an lvalue. An initialisation would allow a
// conversion.
template <class Expected>
void expect(std::same_as<Expected> auto&& /*result*/) {}

}  // namespace api
