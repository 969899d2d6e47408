// The sanitizers' settings. They are in the programs, so that one run by hand behaves as in CTest.
// NOLINTBEGIN(readability-identifier-naming)

// Some tests ask for more memory than there is, and expect an Error.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }

extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

extern "C" const char* __tsan_default_options() {
  return "allocator_may_return_null=1 halt_on_error=1";
}

// Open MPI takes two of its own locks in one order as it starts, and in the other as it ends.
extern "C" const char* __tsan_default_suppressions() { return "deadlock:mca_btl_tcp.so\n"; }

// NOLINTEND(readability-identifier-naming)
