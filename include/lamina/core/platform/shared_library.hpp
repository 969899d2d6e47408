// Stops a shared library that includes Lamina from being unloaded while one of Lamina's threads or
// handlers may still run its code.
#pragma once

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/system.hpp"

// Only code that is compiled for a shared library needs this. An executable cannot be unloaded, and
// a statically linked one has no `dlopen`.
#if defined(LAMINA_HAS_POSIX) && defined(__PIC__) && !defined(__PIE__)
#define LAMINA_MAY_BE_UNLOADED
#include <dlfcn.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// Makes `dlclose` leave the library that contains `function` in memory. Call this before passing
// the function to a new thread, or to the system as a handler. It is static because its body
// depends on the compiler's flags, which may differ between the source files of a program.
template <class Function>
static void keep_loaded([[maybe_unused]] Function* function) {
#if defined(LAMINA_MAY_BE_UNLOADED)
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(function), &library) == 0) return;
  dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
