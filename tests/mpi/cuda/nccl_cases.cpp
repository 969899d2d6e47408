// Training with NCCL, on the emulator with a GPU for each rank. The mock of NCCL aborts unless the
// ranks capture and replay together.
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <optional>

#include "mpi/world.hpp"
#include "support/cuda/emulator.hpp"
#include "support/cuda/mpi/nccl.hpp"

namespace nccl_cases {

using namespace lamina;
using namespace support;
using emulator::nccl::counters;

using Tokens = Of<std::int64_t, Shape<3>>;
using Net = TestModel<
    Sequential<Embedding<7, 4>, Flatten, Linear<8>, BatchNorm1d<>, Tanh, Dropout<0.25>, Linear<3>>,
    Tokens>;
using Averaging = Trainer<Net, CrossEntropyLoss, SGD, MpiAverage>;
// With dampening, the result depends on which update is the first.
constexpr SGD descent{.lr = 0.05, .momentum = 0.9, .dampening = 0.5};

// A world must choose its GPU before any test case makes a model.
const int ranks = world().size();

bool is_last() { return world().rank() == ranks - 1; }

Batch<Shape<3>, Cpu, std::int64_t> tokens(Index samples) {
  Batch<Shape<3>, Cpu, std::int64_t> x(samples);
  for (Index i = 0; i < x.size(); ++i) x.data()[i] = (i * i + world().rank()) % 7;
  return x;
}

// Trains one model with NCCL, and another through the host as the reference.
struct Pair {
  explicit Pair(bool compress = false)
      : trainer(model, {}, descent,
                MpiAverage{world(), {.bucket_bytes = 64, .compress = compress}}),
        staged(reference, {}, descent, MpiAverage{world(), {.nccl = false}}),
        tolerance(compress ? 1e-2 : 1e-5) {}

  void step(Index samples, int times = 1, const StepOptions& options = {}) {
    for (int i = 0; i < times; ++i) {
      const double loss = trainer.step(tokens(samples), cycling_labels(samples, 3), options);
      const double expected = staged.step(tokens(samples), cycling_labels(samples, 3), options);
      CHECK(std::abs(loss - expected) < tolerance);
    }
    CHECK(distance(all_values(model), all_values(reference)) < tolerance);
    CHECK(same_on_all_ranks(all_values(model)));
  }

  // Runs a step that fails on the last rank only. It must throw on all, and change nothing.
  void fail(const std::string& message, const auto& x, const Labels& y) {
    const Net before = model;
    CHECK_THROWS_WITH(trainer.step(x, y), Contains(message) && Contains(is_last() ? "" : "failed"));
    CHECK(same_state(model, before));
  }

  Net model;
  Net reference;
  Averaging trainer;
  Averaging staged;
  double tolerance;
};

TEST_CASE("NCCL's all-reduces overlap the backward pass, and are replayed in one graph", "[nccl]") {
  const auto schedule = GENERATE(emulator::Schedule::only_needed, emulator::Schedule::others_first);
  const auto before = emulator::set_schedule(schedule);
  Pair pair{GENERATE(false, true)};
  counters() = {.communicators = counters().communicators};
  pair.step(4 + world().rank());
  const std::size_t per_step = counters().direct;
  CHECK(per_step > 4);
  CHECK(counters().most_launches_between > 1);
  pair.step(4 + world().rank(), 4);
  CHECK(counters().direct == per_step);
  CHECK(counters().replayed == 4 * per_step);
  CHECK(counters().communicators == 1);

  emulator::reset_counters();
  pair.trainer.step(tokens(4 + world().rank()), cycling_labels(4 + world().rank(), 3));
  CHECK(emulator::counters().graph_launches == 1);
  CHECK(emulator::counters().launches == 1);
  CHECK(emulator::counters().device_allocations == 0);
  CHECK(emulator::counters().pinned_downloads + emulator::counters().pageable_downloads == 0);
  emulator::set_schedule(before);
}

TEST_CASE("Ranks whose shards change at different steps still capture together", "[nccl]") {
  Pair pair;
  const std::size_t replayed = counters().replayed;
  // An empty shard and micro-batches on one rank keep all the ranks from using a graph.
  pair.step(is_last() && ranks > 1 ? 0 : 4);
  pair.step(4, 1, {.micro_batches = is_last() ? 2 : 1});
  CHECK(counters().replayed == replayed);
  for (int step = 0; step < 24; ++step) pair.step(3 + step / (1 + world().rank()) % 2);
  CHECK(counters().replayed > replayed);
  for (Net* model : {&pair.model, &pair.reference}) model->freeze("2.*");
  pair.step(4, 3);
}

TEST_CASE("A bad input on one rank fails a step on all, whether it is a graph or not", "[nccl]") {
  const int good_steps = GENERATE(0, 1, 3);
  Pair pair;
  pair.step(4, good_steps);
  pair.fail("label 3", tokens(4), Labels{0, 1, is_last() ? 3 : 2, 0});
  pair.step(4, good_steps);
  auto x = tokens(4);
  if (is_last()) x.data()[5] = 7;
  pair.fail("7", x, cycling_labels(4, 3));
  pair.step(4, good_steps);
  // Every label is ignored, so this step is not an update.
  CHECK(std::isnan(loss_of(pair.trainer.step(tokens(4), Labels{-100, -100, -100, -100}))));
  pair.staged.step(tokens(4), Labels{-100, -100, -100, -100});
  pair.step(4, 3);
}

TEST_CASE("So does a failure of CUDA before or during the capture", "[nccl]") {
  // The first launch comes before the graph. The others are in the passes, which the first step
  // launches directly and the second captures.
  const int good_steps = GENERATE(0, 1);
  const std::size_t launch = GENERATE(1U, 2U, 4U);
  Pair pair;
  pair.step(4, good_steps);
  if (is_last()) emulator::fail_call("launch_blocks", launch);
  pair.fail("starting a kernel", tokens(4), cycling_labels(4, 3));
  pair.step(4, 3);
}

TEST_CASE("Ranks that share a GPU, and only those, train without NCCL", "[any]") {
  const std::size_t direct = counters().direct;
  Pair{}.step(4, 3);
  CHECK((counters().direct > direct) == (cuda_device_count() >= ranks));
}

TEST_CASE("Ranks must agree on whether to use NCCL", "[nccl]") {
  if (ranks == 1) return;
  Net model;
  CHECK_THROWS_WITH((Averaging{model, {}, descent, MpiAverage{world(), {.nccl = is_last()}}}),
                    Contains("rank 0 has no NCCL"));
}

TEST_CASE("A world destroys its communicator, unless a trainer's graph still uses it", "[nccl]") {
  const bool outlives = GENERATE(false, true);
  const std::size_t before = counters().communicators;
  Net model;
  std::optional<Averaging> trainer;
  {
    const MpiWorld own;
    trainer.emplace(model, CrossEntropyLoss{}, descent, MpiAverage{own});
    for (int i = 0; i < 3; ++i) trainer->step(tokens(4), cycling_labels(4, 3));
    CHECK(counters().communicators == before + 1);
    if (!outlives) trainer.reset();
  }
  CHECK(counters().communicators == before + (outlives ? 1 : 0));
  counters().communicators = before;
}

// Each of the remaining cases is a job of its own for run_mishap.cmake, and must end it.
void replay_with(std::string_view message, const auto& mishap) {
  const MpiWorld own{{.timeout = std::chrono::milliseconds{1500}}};
  Net model;
  Averaging trainer{model, {}, descent, MpiAverage{own}};
  for (int step = 0; step < 4; ++step) {
    if (step == 3 && own.rank() == 1) {
      std::cout << "mishap at " << std::time(nullptr) << ", expect <" << message << ">\n"
                << std::flush;
      mishap();
    }
    trainer.step(tokens(4), cycling_labels(4, 3));
  }
  FAIL("The job went on");
}

TEST_CASE("nccl_reports_an_error", "[.]") {
  replay_with("NCCL failed in an all-reduce: remote process", emulator::nccl::break_network);
}

TEST_CASE("nccl_never_finishes", "[.]") {
  replay_with("more than the timeout", [] { setenv("LAMINA_EMULATOR_STALLS", "1", 1); });
}

TEST_CASE("nccl_graph_fails_to_launch", "[.]") {
  replay_with("rank 1 failed while the others were waiting for its GPU: cudaGraphLaunch",
              [] { emulator::fail_call("cudaGraphLaunch"); });
}

}  // namespace nccl_cases
