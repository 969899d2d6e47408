// The child of a fork has none of its parent's other threads.
#include "lamina/core/platform/system.hpp"
#include "support/sanitizers.hpp"

// ThreadSanitizer allows a child no threads.
#if defined(LAMINA_HAS_LINUX) && !defined(LAMINA_SANITIZED_THREADS)
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "lamina/data/worker_thread.hpp"
#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/models.hpp"
#include "support/pool.hpp"
#include "support/threads.hpp"

namespace fork_cpu_test {
using namespace lamina;
using namespace support;

using Features = Shape<128>;
using Wide = Model<Linear<128>, Features>;
constexpr Index batch = 128;  // enough for two threads

// Unlike a TensorDataset, this is read on the trainer's second thread.
struct Prefetched {
  using Input = Features;
  using Target = Of<std::int64_t, Shape<>>;

  Index size() const { return 12; }
  void read(const auto& sample) const {
    sample.input(sample.index) = 1;
    sample.target() = sample.index;
  }
};

// The alarm ends a child that hangs.
bool holds_in_child(const auto& check) {
  return emulator::in_child([&] {
           alarm(60);
           _exit(check() ? 0 : 2);
         }) == "exit 0";
}

TEST_CASE("A child predicts on two threads after its parent has") {
  const ScopedThreads threads{2};
  const Wide model{Seed{1}};
  const auto x = random_batch<Features>(batch);
  on_each_thread(2, [](Index /*part*/) {});
  const auto expected = model.predict(x);
  CHECK(holds_in_child([&] {
    on_each_thread(2, [](Index /*part*/) {});
    return distance(model.predict(x), expected) == 0;
  }));
  CHECK(distance(model.predict(x), expected) == 0);
}

TEST_CASE("A child has the whole pool though another thread was in a parallel loop") {
  std::atomic<int> inside{0};
  std::atomic<bool> forked{false};
  std::thread other{[&] {
    on_each_thread(2, [&](Index /*part*/) {
      ++inside;
      while (!forked) std::this_thread::yield();
    });
  }};
  while (inside < 2) std::this_thread::yield();
  CHECK(holds_in_child([&] {
    on_each_thread(2, [&](Index /*part*/) { inside += 1; });
    return inside == 4;
  }));
  forked = true;
  other.join();
}

TEST_CASE("A child goes on with a Trainer that has prefetched, and destroys it") {
  const ScopedThreads threads{1};
  const Prefetched data;
  const auto trainer_after_an_epoch = [&](Wide& model) {
    auto trainer = std::make_unique<Trainer<Wide, CrossEntropyLoss, SGD>>(model, CrossEntropyLoss{},
                                                                          SGD{.lr = 0.1});
    trainer->fit(data, {.epochs = 1, .batch_size = 4});
    return trainer;
  };
  Wide expected{Seed{1}};
  trainer_after_an_epoch(expected)->fit(data, {.epochs = 1, .batch_size = 4});

  Wide model{Seed{1}};
  auto trainer = trainer_after_an_epoch(model);
  CHECK(holds_in_child([&] {
    trainer->fit(data, {.epochs = 1, .batch_size = 4});
    trainer.reset();
    return same_state(model, expected);
  }));
  CHECK(holds_in_child([&] {
    trainer.reset();
    return !same_state(model, expected);
  }));
}

TEST_CASE("A child reads the batch that its parent was prefetching") {
  struct Read {
    pid_t parent = getpid();
    std::atomic<bool> begun{false};
    std::atomic<bool> forked{false};
    bool done = false;
  } read;
  detail::WorkerThread errand;
  errand.start(
      [](void* erased) noexcept {
        Read& mine = *static_cast<Read*>(erased);
        mine.begun = true;
        while (getpid() == mine.parent && !mine.forked) std::this_thread::yield();
        mine.done = true;
      },
      &read);
  while (!read.begun) std::this_thread::yield();
  CHECK(holds_in_child([&] {
    errand.wait();
    return read.done;
  }));
  read.forked = true;
  errand.wait();
  CHECK(read.done);
}

}  // namespace fork_cpu_test
#endif
