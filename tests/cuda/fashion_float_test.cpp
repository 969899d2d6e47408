#include "cuda/fashion_cnn.hpp"
#include "support/sanitizers.hpp"

namespace fashion_float_test {

using namespace fashion_cnn;

// The sanitizers' build is not optimised, and emulates too slowly for this.
#if !defined(LAMINA_SANITIZED_ADDRESSES)
TEST_CASE("A CNN in float learns Fashion-MNIST, and takes its first steps as on the CPU") {
  REQUIRE(trained_on<Cuda, float>(500).metrics.back().accuracy > 0.65);
  // A float's rounding can tip a ReLU or a maximum the other way, and two runs then drift apart
  // with each step. So six steps are compared here, and a whole run in doubles.
  require_close(trained_on<Cuda, float>(52), trained_on<Cpu, float>(52), 1e-3);
}
#endif

}  // namespace fashion_float_test
