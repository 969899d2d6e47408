# Checks that the headers under INCLUDE are standard C++, but for core/platform/ and backend/cuda/.
cmake_minimum_required(VERSION 3.21)

set(posix_calls fork execv? getpid getppid getuid gethostname isatty ioctl fcntl fileno fdopen fsync
  fseeko ftello ftruncate unlink mkdir mkstemp realpath f?chmod f?chown mmap munmap madvise sysconf
  sigaction setenv strdup strcasecmp usleep nanosleep clock_gettime gettimeofday alloca)
list(JOIN posix_calls "|" posix_calls)
set(start "[^A-Za-z0-9_]")
set(patterns
  "${start}_[_A-Za-z][A-Za-z0-9_]*"  # a name of the compiler's, such as an intrinsic
  "(gnu|clang|msvc)::[a-z_]*"  # a vendor's attribute
  "# *pragma[^\n]*"
  "# *include *<([^>]*\\.h|Eigen/[^>]*)>"
  "${start}(asm|typeof|ssize_t|off_t|pid_t|M_PI|LAMINA_HAS_(WINDOWS|POSIX|LINUX|GNU|X86))${start}"
  "${start}(omp|posix|pthread|sched)_[a-z_]+"
  "${start}v[a-z0-9]+q?_[fsu](8|16|32|64)\\("  # NEON's intrinsics
  "[^A-Za-z0-9_.>](${posix_calls})\\("
  "[ (!]::[a-z_]+\\(")
set(allowed "#pragma once" "__has_include" "__VA_ARGS__" "__VA_OPT__" "__CUDA_ARCH__"
  "#include <zlib.h>" "#include <mpi.h>" "#include <nccl.h>")

# Sets `result` to a piece of the code that is not standard, or to nothing.
function(find_extension code result)
  # Comments and strings are removed in one pass, since a comment may hold a quote, and a string may
  # hold two slashes.
  set(strings "R\"\\([^\n]*\\)\"|\"([^\"\\\n]|\\\\.)*\"|'([^'\\\n]|\\\\.)'")
  string(REGEX REPLACE "//[^\n]*|${strings}" " " code " ${code} ")
  foreach(piece IN LISTS allowed)
    string(REPLACE "${piece}" " " code "${code}")
  endforeach()
  set(${result} "" PARENT_SCOPE)
  foreach(pattern IN LISTS patterns)
    if(code MATCHES "${pattern}")
      set(${result} "${CMAKE_MATCH_0}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

foreach(sample "__builtin_expect(x, 1)" "_mm_add_ps(a, b)" "#if defined(_WIN32)" "[[gnu::hot]]"
               "#pragma omp simd" "#include <unistd.h>" "asm(\"nop\")" "omp_get_thread_num()"
               "vaddq_f32(a, b)" "f(\"//\", getpid())" "x = ::read(file)")
  find_extension("${sample}" found)
  if(found STREQUAL "")
    message(SEND_ERROR "This check does not notice `${sample}`.")
  endif()
endforeach()

file(GLOB_RECURSE headers RELATIVE "${INCLUDE}" "${INCLUDE}/*.hpp")
list(FILTER headers EXCLUDE REGEX "^lamina/(core/platform|backend/cuda)/")
if(NOT headers)
  message(FATAL_ERROR "There are no headers under ${INCLUDE}.")
endif()
foreach(header IN LISTS headers)
  file(READ "${INCLUDE}/${header}" code)
  find_extension("${code}" found)
  if(NOT found STREQUAL "")
    string(STRIP "${found}" found)
    message(SEND_ERROR "${header} has `${found}`. Move it to core/platform/, beside plain code "
                       "that does without it.")
  endif()
endforeach()
