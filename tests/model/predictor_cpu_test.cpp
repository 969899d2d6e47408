// A Predictor's promises to a real-time thread, for a network with every kind of heavy layer.
#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/sanitizers.hpp"
#include "support/threads.hpp"

// ThreadSanitizer has to see the locks itself.
#if defined(__GLIBC__) && !defined(LAMINA_SANITIZED_THREADS)
#define LAMINA_COUNTS_LOCKS
#include <dlfcn.h>
#include <pthread.h>
#endif

namespace predictor_cpu_test {

// By this thread.
thread_local std::size_t locks = 0;

}  // namespace predictor_cpu_test

// The program's own definition hides the library's, so this counts each call and passes it on.
#if defined(LAMINA_COUNTS_LOCKS)
extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  thread_local void* next = dlsym(RTLD_NEXT, "pthread_mutex_lock");
  ++predictor_cpu_test::locks;
  return reinterpret_cast<int (*)(pthread_mutex_t*)>(next)(mutex);
}
#endif

namespace predictor_cpu_test {

using namespace lamina;
using namespace support;

using Picture = Shape<4, 32, 32>;
template <Index Depth>
using Deep =
    Model<Sequential<Repeat<Depth, Sequential<Conv2d<4, 3, Padding<1>>, BatchNorm2d<>, ReLU>>,
                     MaxPool2d<2>, Reshape<16, 64>, Repeat<Depth, TransformerEncoderLayer<2, 256>>,
                     Repeat<Depth, LSTM<32, Bidirectional>>>,
          Picture>;

TEST_CASE("A Predictor's call allocates nothing, takes no lock and wakes no thread") {
  const ScopedThreads threads{2};
  const Deep<1> model{Seed{1}};
  const auto x = random_batch<Picture>(2);
  Predictor predictor{model};
  Batch<Shape<16, 64>> y(2);
  const auto counts = [] { return std::array{allocations(), locks}; };
  // A worker remembers the last loop that it was offered.
  void*& offer = lamina_process::workers[0].loop;
  offer = nullptr;

  const auto before = counts();
  for (Index i = 0; i < 2; ++i) predictor(x[i], y[i]);
  const auto after = counts();
  CHECK(after == before);
  CHECK(offer == nullptr);

  // The counters do notice each of these.
  std::mutex mutex;
  const std::lock_guard guard{mutex};
  CHECK(distance(y, model.predict(x)) < 1e-5);
  CHECK(allocations() > after[0]);
#if defined(LAMINA_COUNTS_LOCKS)
  CHECK(locks > after[1]);
#endif
  CHECK(offer != nullptr);
}

// What a copy of a model's Predictor allocates, beyond the weights and one packed copy of them.
template <concepts::Model M>
Index bytes_beyond_weights() {
  const M model{Seed{1}};
  const Predictor original{model};
  const std::size_t before = allocated_bytes();
  const Predictor copy = original;
  const auto held = static_cast<Index>(allocated_bytes() - before);
  return held - 2 * model.parameters().size() * Index{sizeof(float)};
}

TEST_CASE("A copy of a Predictor that was moved from refuses to run") {
  const Deep<1> model;
  const auto original = std::make_unique<Predictor<Deep<1>>>(model);
  const Predictor heir = std::move(*original);
  Predictor copy = *original;
  const auto x = random_batch<Picture>(1);
  Batch<Shape<16, 64>> y(1);
  CHECK_THROWS_WITH(copy(x[0], y[0]), "the predictor was moved from");
  copy = heir;
  copy(x[0], y[0]);
  CHECK(distance(y, model.predict(x)) < 1e-5);
}

// Gradients, or what any of these layers keeps for them, would add at least a picture for each
// level of depth. The longer plan adds less.
TEST_CASE("A Predictor holds no gradients and no training buffers") {
  constexpr Index picture = Picture::size * Index{sizeof(float)};
  CHECK(bytes_beyond_weights<Deep<4>>() - bytes_beyond_weights<Deep<2>>() < 2 * picture);
}

}  // namespace predictor_cpu_test
