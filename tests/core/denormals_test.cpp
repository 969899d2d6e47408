#include "lamina/core/platform/denormals.hpp"

#include <bit>
#include <cfenv>
#include <cstdint>

#include "lamina/core/error.hpp"
#include "support/catch.hpp"

// Elsewhere FlushDenormals does nothing.
#if defined(LAMINA_HAS_X86) || (defined(__aarch64__) && defined(LAMINA_HAS_GNU))
namespace denormals_test {
using namespace lamina;
using detail::FlushDenormals;

// Volatile, so that the processor multiplies, and does it here. The bits are compared because a
// denormal operand may itself compare equal to zero.
bool is_zero_product(float a, float b) {
  const volatile float factor = a;
  const volatile float product = factor * b;
  return std::bit_cast<std::uint32_t>(float{product}) == 0;
}

bool flushes_results() { return is_zero_product(1e-30F, 1e-10F); }
bool flushes_operands() { return is_zero_product(1e-40F, 1e10F); }

TEST_CASE("Denormals are zero only inside a FlushDenormals scope") {
  REQUIRE(!flushes_results());
  {
    const FlushDenormals flush;
    CHECK(flushes_results());
    CHECK(flushes_operands());
  }
  CHECK(!flushes_results());
  CHECK(!flushes_operands());
}

TEST_CASE("FlushDenormals leaves a caller that already flushes as it was") {
  const FlushDenormals outer;
  {
    const FlushDenormals inner;
  }
  CHECK(flushes_results());
}

TEST_CASE("FlushDenormals restores the mode when an error leaves its scope") {
  const auto failing = [] {
    const FlushDenormals flush;
    detail::fail("a bad label");
  };
  CHECK_THROWS_AS(failing(), Error);
  CHECK(!flushes_results());
}

TEST_CASE("FlushDenormals keeps the caller's rounding direction") {
  const auto rounds_up = [] {
    const volatile float one = 1;
    const volatile float sum = one + 1e-10F;
    return sum > 1;
  };
  REQUIRE(std::fesetround(FE_UPWARD) == 0);
  {
    const FlushDenormals flush;
    CHECK(rounds_up());
  }
  CHECK(rounds_up());
  std::fesetround(FE_TONEAREST);
}

}  // namespace denormals_test
#endif
