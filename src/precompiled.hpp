// This is the precompiled header of lamina::precompiled, which CMake includes before each C++ file
// of a target. It is lamina.hpp, and then the lists of what the static library has compiled.
//
// Each list is made of explicit instantiations. Here they are declared `extern template`, so the
// program calls the library and does not compile them. The .cpp file beside each list includes it
// with LAMINA_INSTANCE defined as `template`, which compiles them. So include/ has no mark for this
// target, and a header-only program compiles the same source.
//
// A compiler may still instantiate an inline function in order to inline it. So an entry of a list
// is a function template that is not `inline` and does not return `auto`, or a member of a class
// template that is defined outside its class. LAMINA_LAZY makes a plain function such a template.
// Whatever is called only from entries is in the library too, and needs no entry of its own.
#pragma once

#include "lamina/lamina.hpp"

#define LAMINA_INSTANCE extern template
#include "files.hpp"
#include "flag_check.hpp"
#include "generating.hpp"
#include "kernels.hpp"
#include "planning.hpp"
#include "tracing.hpp"
#include "training.hpp"
#undef LAMINA_INSTANCE

namespace lamina::inline LAMINA_ISA::detail {

// Each source file has its own copy of this constant, so the linker checks the flags of each one.
const bool flags_suit_the_library = precompiled_library_needs_the_same_flags<Abi>() &&
                                    precompiled_library_needs_optimisation<target_is_optimised>();

}  // namespace lamina::inline LAMINA_ISA::detail
