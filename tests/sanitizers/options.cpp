// The sanitizers' settings. They are in the programs, so that one run by hand behaves as in CTest.
// NOLINTBEGIN(readability-identifier-naming)

// Some tests ask for more memory than there is, and expect an Error.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }

// libomp 19 loses some memory of its own when a team grows. Lamina's kernels allocate none.
extern "C" const char* __lsan_default_suppressions() { return "leak:libomp.so"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }

extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

extern "C" const char* __tsan_default_options() {
  return "allocator_may_return_null=1 halt_on_error=1";
}

extern "C" const char* __tsan_default_suppressions() {
  return
      // The sanitizer cannot see how these libraries guard their own memory. Archer asks instead
      // for ignore_noninstrumented_modules=1, but on Linux that hides races in our memset too.
      "called_from_lib:libomp.so\n"
      "called_from_lib:libarcher.so\n"
      // Open MPI takes two of its own locks in one order as it starts, and in the other as it ends.
      "deadlock:mca_btl_tcp.so\n";
}

// NOLINTEND(readability-identifier-naming)
