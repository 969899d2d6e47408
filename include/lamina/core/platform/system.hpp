// What this system and this compiler offer beyond standard C++. The other files of this folder ask
// here, and each has plain code for when the answer is no.
//
// LAMINA_STANDARD_ONLY makes every answer no. It is for the tests, so that the plain code is run.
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

// The attributes, pragmas and built-in functions of g++, which Clang and nvcc have too.
#if defined(__GNUC__)
#define LAMINA_HAS_GNU
#endif

// The intrinsics of x86, from SSE2 up to what the program is compiled for.
#if defined(__SSE2__) || defined(_M_X64)
#define LAMINA_HAS_X86
#endif

#endif
