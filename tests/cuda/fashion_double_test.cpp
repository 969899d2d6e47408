#include "cuda/fashion_cnn.hpp"
#include "support/sanitizers.hpp"

namespace fashion_double_test {

using namespace fashion_cnn;

// The sanitizers' build is not optimised, and emulates too slowly for this.
#if !defined(LAMINA_SANITIZED_ADDRESSES)
TEST_CASE("A CNN in double learns Fashion-MNIST as on the CPU") {
  const Trained found = trained_on<Cuda, double>(500);  // the last batch is short
  REQUIRE(found.metrics.back().accuracy > 0.65);
  require_close(found, trained_on<Cpu, double>(500), 1e-11);
}
#endif

}  // namespace fashion_double_test
