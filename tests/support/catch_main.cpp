// The entry point of lamina_tests, for Catch2 2.13 and Catch2 3.
#if LAMINA_CATCH_VERSION >= 3
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER  // NOLINT(readability-identifier-naming)
#include <catch2/catch.hpp>
#endif

int main(int argc, char** argv) { return Catch::Session{}.run(argc, argv); }
