// Defines the concept that documents and checks the signatures of the kernels' loop bodies.
#pragma once

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// This concept holds if a `Function` can be called with these arguments. std::invocable would do,
// but it instantiates a dozen library templates for each lambda, and the kernels have a great many.
template <class Function, class... Arguments>
concept Callable = requires(Function function, Arguments... arguments) { function(arguments...); };

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
