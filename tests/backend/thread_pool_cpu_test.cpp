#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <set>
#include <thread>
#include <vector>

#include "lamina/core/platform/affinity.hpp"
#include "lamina/core/platform/denormals.hpp"
#include "support/catch.hpp"
#include "support/pool.hpp"
#include "support/sanitizers.hpp"

// These tests need a new pool, so they fork. ThreadSanitizer allows a child no threads.
#if defined(LAMINA_HAS_LINUX) && !defined(LAMINA_SANITIZED_THREADS)
#define LAMINA_TESTS_NEW_POOLS
#include <pthread.h>

#include "support/cuda/child.hpp"
#endif

namespace thread_pool_cpu_test {
using namespace lamina;
using detail::Range;
using detail::to_size;
using detail::cpu::least_for_a_thread;
using detail::cpu::parallel_for;
using support::on_each_thread;

// Whether a loop on so many threads has that many parts, and visits each item once.
bool covers(int threads, Index count) {
  std::vector<int> visits(to_size(count));
  const auto visit = [&](Range mine, Index /*part*/) {
    for (Index i = mine.begin; i < mine.end; ++i) ++visits[to_size(i)];
  };
  return parallel_for({.threads = threads}, count, least_for_a_thread, visit) == threads &&
         std::count(visits.begin(), visits.end(), 1) == count;
}

TEST_CASE("A parallel loop runs each part once, on any number of threads") {
  for (const int threads : {2, 3, 64, 65, 2}) {
    CAPTURE(threads);
    for (int loop = 0; loop < 20; ++loop) REQUIRE(covers(threads, 101));
  }
}

TEST_CASE("Each part of a parallel loop can have a thread of its own") {
  std::array<std::thread::id, 4> ids{};
  on_each_thread(4, [&](Index part) { ids[to_size(part)] = std::this_thread::get_id(); });
  CHECK(ids[0] == std::this_thread::get_id());
  CHECK(std::set(ids.begin(), ids.end()).size() == 4);
}

TEST_CASE("Parallel loops nest, and several threads run them at once") {
  std::atomic<int> right{0};
  const auto nest = [&] {
    for (int loop = 0; loop < 50; ++loop) {
      parallel_for({.threads = 4}, 2, least_for_a_thread,
                   [&](Range /*mine*/, Index /*part*/) { right += covers(4, 9) ? 1 : 0; });
    }
  };
  std::array callers{std::thread{nest}, std::thread{nest}, std::thread{nest}};
  for (std::thread& caller : callers) caller.join();
  CHECK(right == 3 * 50 * 2);
}

#if defined(LAMINA_HAS_X86) || (defined(__aarch64__) && defined(LAMINA_HAS_GNU))
// Volatile, so that the processor multiplies, and does it on that thread.
std::array<float, 2> product_on_each_thread(float a, float b) {
  std::array<float, 2> products{};
  on_each_thread(2, [&](Index part) {
    const volatile float factor = a;
    products[to_size(part)] = factor * b;
  });
  return products;
}

TEST_CASE("The pool's threads flush denormals and round as each loop's caller does") {
  using Both = std::array<float, 2>;
  Both flushed{};
  {
    const detail::FlushDenormals flush;
    flushed = product_on_each_thread(0x1p-100F, 0x1p-40F);
  }
  CHECK(flushed == Both{0, 0});
  CHECK(product_on_each_thread(0x1p-100F, 0x1p-40F) == Both{0x1p-140F, 0x1p-140F});

  std::fesetround(FE_UPWARD);
  const Both upward = product_on_each_thread(0x1.000002p0F, 0x1.000002p0F);
  std::fesetround(FE_TONEAREST);
  CHECK(upward == Both{0x1.000006p0F, 0x1.000006p0F});
}
#endif

#if defined(LAMINA_TESTS_NEW_POOLS)
using emulator::in_child;

std::atomic<bool> held{false};

void hold_thread(int /*kind*/) {
  held = true;
  while (true) pause();
}

// A handler that never returns stands for another program that has taken the worker's core.
TEST_CASE("A parallel loop does not wait for a thread that has no core") {
  CHECK(in_child([] {
          alarm(60);
          std::array<pthread_t, 2> threads{};
          on_each_thread(2, [&](Index part) { threads[to_size(part)] = pthread_self(); });
          std::signal(SIGPROF, hold_thread);
          pthread_kill(threads[1], SIGPROF);
          while (!held) std::this_thread::yield();
          _exit(covers(2, 10) && covers(3, 10) ? 0 : 2);
        }) == "exit 0");
}

TEST_CASE("The pool's threads leave a signal to the thread that waits for it") {
  CHECK(in_child([] {
          alarm(60);
          std::signal(SIGTERM, SIG_DFL);
          on_each_thread(2, [](Index /*part*/) {});
          sigset_t wanted;
          sigemptyset(&wanted);
          sigaddset(&wanted, SIGTERM);
          pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
          kill(getpid(), SIGTERM);
          on_each_thread(2, [](Index /*part*/) {});
          int kind = 0;
          _exit(sigwait(&wanted, &kind) == 0 && kind == SIGTERM ? 0 : 2);
        }) == "exit 0");
}

TEST_CASE("A thread that is tied to one core does not confine the pool that it starts") {
  CHECK(in_child([] {
          alarm(60);
          const detail::Cores all = detail::allowed_cores();
          std::array<detail::Cores, 2> allowed;
          std::thread{[&] {
            detail::Cores one(all.size());
            one[to_size(std::find(all.begin(), all.end(), 1) - all.begin())] = 1;
            detail::allow_cores(one);
            on_each_thread(2, [&](Index i) { allowed[to_size(i)] = detail::allowed_cores(); });
          }}.join();
          _exit(allowed[1] == all ? 0 : 2);
        }) == "exit 0");
}
#endif

}  // namespace thread_pool_cpu_test
