// Keeps a shared library in memory while the process may still run its code.
#pragma once

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/system.hpp"

// Code that is compiled for an executable cannot be unloaded, and a static one has no dlopen.
#if defined(LAMINA_HAS_POSIX) && defined(__PIC__) && !defined(__PIE__)
#define LAMINA_MAY_BE_UNLOADED
#include <dlfcn.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// After this, dlclose leaves the library that holds `function` loaded. Call it before giving the
// function to a thread, or to the system as a handler. It is static because it differs between the
// files of a program.
template <class Function>
static void keep_loaded([[maybe_unused]] Function* function) {
#if defined(LAMINA_MAY_BE_UNLOADED)
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(function), &library) == 0) return;
  dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
