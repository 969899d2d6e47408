#include "lamina/core/platform/signals.hpp"

#include <csignal>

#include "support/catch.hpp"

namespace signals_test {
using lamina::detail::DeferredSignals;

volatile std::sig_atomic_t heard = 0;

TEST_CASE("A signal that comes twice is put off both times") {
  const auto before = std::signal(SIGTERM, [](int kind) { heard = kind; });
  {
    const DeferredSignals deferred;
    std::raise(SIGTERM);
    std::raise(SIGTERM);
    CHECK(DeferredSignals::pending_signal() == SIGTERM);
    CHECK(heard == 0);
  }
  CHECK(heard == SIGTERM);
  std::signal(SIGTERM, before);
}

}  // namespace signals_test
