// Defines LAMINA_NEEDS, which core/requirement.hpp explains.
//
// The macro has a system header to itself. A compiler then shows a failed requirement where it was
// written, and leaves out six lines about the macro's expansion.
#pragma once

#if defined(__GNUC__) && __INCLUDE_LEVEL__ > 0
#pragma GCC system_header
#endif

/// States one requirement of a layer or a loss, and is written like a `static_assert`. A static
/// `requirements` function returns it, as in
/// `return LAMINA_NEEDS(In::rank == 1, "Gain needs a vector");`. Join several with `&&`. The first
/// one that does not hold becomes the compile error.
#define LAMINA_NEEDS(condition, message) \
  ::lamina::detail::need<(condition)>(   \
      []<class... WhatItGot>() { static_assert(::lamina::detail::never<WhatItGot...>, message); })
