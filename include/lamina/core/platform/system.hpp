// Detects what the operating system and the compiler offer beyond standard C++, and defines a
// LAMINA_HAS_ macro for each feature. Apart from the CUDA backend, all non-standard code is in this
// folder. Its files test these macros, and fall back on standard C++ when one is not defined.
//
// Defining LAMINA_STANDARD_ONLY turns every feature off. The tests use it to run the fallbacks.
//
// One portability rule applies to the whole library: spell out the template arguments of an
// `inline constexpr std::array`. With deduced ones, it can fail to link under MinGW's g++ 12.
#pragma once

#if !defined(LAMINA_STANDARD_ONLY)

#if defined(_WIN32)
#define LAMINA_HAS_WINDOWS
#elif __has_include(<unistd.h>)
#define LAMINA_HAS_POSIX
#endif

#if defined(__linux__)
#define LAMINA_HAS_LINUX
#endif

// LAMINA_HAS_GNU stands for g++'s attributes, pragmas and built-in functions. Clang and nvcc have
// them too.
#if defined(__GNUC__)
#define LAMINA_HAS_GNU
#endif

// LAMINA_HAS_X86 stands for the x86 intrinsics, from SSE2 up to the instruction set that the
// program is compiled for.
#if defined(__SSE2__) || defined(_M_X64)
#define LAMINA_HAS_X86
#endif

#endif
