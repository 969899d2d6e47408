// Gives a traced operand one of several layouts in memory without changing its elements, so that
// one list of functions and one set of PyTorch's results test them all.
#pragma once

#include <cstdint>
#include <string_view>

#include "lamina/trace/functions/functions.hpp"
#include "trace/function_parity.hpp"

namespace parity {

using Picture = Shape<2, 3, 4>;

enum class Arrangement : std::uint8_t { plain, channels_last, transposed, reversed, strided };
inline Arrangement arrangement = Arrangement::plain;

template <class X>
X arranged(const X& x) {
  if constexpr (detail::trace::Value<X>) {
    switch (arrangement) {
      case Arrangement::channels_last:
        return conv2d<Groups<2>>(x, Tensor<Shape<2, 1, 1, 1>>{{{{1}}}, {{{1}}}});
      case Arrangement::transposed: {
        // The flips stop the planner from cancelling the two reshapes, so the batch is innermost.
        const auto copy = flip<0>(flip<0>(flatten(permute<3, 2, 1, 0>(x))));
        return permute<3, 2, 1, 0>(unflatten<0, 4, 3, 2, dynamic>(copy));
      }
      case Arrangement::reversed:
        return flip<0, 1, 2, 3>(-flip<0, 1, 2, 3>(-x));
      case Arrangement::strided:
        return select<4, 1>(stack<4>(-x, x, -x));
      default:
        break;
    }
  }
  return x;
}

// Compares a list with a case once for each layout. Its first input must be a `Picture`.
template <class Functions, class... In>
void functions_in_each_layout(std::string_view name, FunctionChecks checks = {}) {
  using enum Arrangement;
  for (const Arrangement each : {plain, channels_last, transposed, reversed, strided}) {
    INFO("layout " << static_cast<int>(each));
    arrangement = each;
    functions<Functions, Picture, In...>(name, checks);
    checks = FunctionChecks{.finite_differences = false, .empty_batch = false};
  }
  arrangement = plain;
}

}  // namespace parity
