// This defines the functions of flag_check.hpp for the flags that the library is compiled with.
// They are templates so that a program can link several libraries that all define them.
#include "flag_check.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class>
bool precompiled_library_needs_the_same_flags() noexcept {
  return true;
}

template <bool ProgramIsOptimised>
bool precompiled_library_needs_optimisation() noexcept {
  return true;
}

template bool precompiled_library_needs_the_same_flags<Abi>() noexcept;

// Every library suits an unoptimised program, but only an optimised one suits an optimised program.
template bool precompiled_library_needs_optimisation<false>() noexcept;
#if defined(__OPTIMIZE__) || !defined(__GNUC__)
template bool precompiled_library_needs_optimisation<true>() noexcept;
#endif

}  // namespace lamina::inline LAMINA_ISA::detail
