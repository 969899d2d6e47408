#include <atomic>

#include "lamina/data/worker_thread.hpp"
#include "support/catch.hpp"

namespace worker_thread_test {

// A lost notification makes this test hang. The pauses vary, so that some jobs are handed over just
// as the other thread goes to sleep.
TEST_CASE("A worker thread misses none of many short jobs") {
  int done = 0;
  std::atomic<int> pauses = 0;
  for (int round = 0; round < 100; ++round) {
    lamina::detail::WorkerThread worker;
    for (int job = 0; job < 60; ++job) {
      worker.start([](void* count) noexcept { ++*static_cast<int*>(count); }, &done);
      for (int i = 0; i < (job * 37 + round) % 200; ++i) ++pauses;
      if (job % 2 == 1) worker.wait();
    }
  }
  CHECK(done == 6000);
}

}  // namespace worker_thread_test
