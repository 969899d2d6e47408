// A loss that couples the samples of a batch, on any number of ranks and on each device.
#include "mpi/world.hpp"
#include "train/coupled.hpp"

namespace mpi_coupled_loss_test {

using namespace coupled;

void check_alike(const Elements& found, const Elements& expected) {
  CHECK(distance(found, expected) < 1e-5);
  CHECK(same_on_all_ranks(found));
}

TEST_CASE("Under either policy, InfoNCE trains and evaluates as on a single process", "[any]") {
  const Elements alone = run<Encoder>(SingleProcess{}, 1);
  const Index micro_batches = GENERATE(1, 3);
  check_alike(run<Encoder>(MpiAverage{world(), {.bucket_bytes = 64}}, micro_batches), alone);
  check_alike(run<Encoder>(MpiParameterServer{world(), {.staleness = 0}}, micro_batches), alone);
}

TEST_CASE("InfoNCE does so with synchronised batch norm", "[any]") {
  const Index micro_batches = GENERATE(1, 2, 5);
  check_alike(run<Normed>(MpiAverage{world(), {.sync_batch_norm = true}}, micro_batches),
              run<Normed>(SingleProcess{}, micro_batches));
}

TEST_CASE("InfoNCE takes shares of any size, in the order of the ranks", "[any]") {
  const auto samples_of = [](Index ranks) { return ranks * (ranks - 1); };  // 0, 2, 4 and 6 each
  const Index first = samples_of(world().rank());
  const Index end = world().rank() + 1 == world().size() ? 13 : samples_of(world().rank() + 1);
  const auto x = random_batch<Row>(13, 1);
  const auto y = random_batch<Code>(13, 2);
  Encoder alone;
  Encoder shared;
  const double expected = Trainer{alone, InfoNce{}, descent}.step(x, y);
  const double found = Trainer{shared, InfoNce{}, descent, MpiAverage{world()}}.step(
      x.slice(first, end), y.slice(first, end), {.micro_batches = 1 + world().rank() % 2});
  check_alike({found}, {expected});
  check_alike(all_values(shared), all_values(alone));
}

TEST_CASE("One rank's mistake in a step with InfoNCE is thrown on all, which go on", "[any]") {
  Normed model;
  Trainer trainer{model, InfoNce{}, descent, MpiAverage{world(), {.sync_batch_norm = true}}};
  const bool culprit = world().rank() == world().size() - 1;
  const StepOptions options{.micro_batches = GENERATE(1, 2)};
  const auto x = random_batch<Row>(4, world().rank());
  auto y = random_batch<Code>(4, world().rank());
  CHECK_THROWS_WITH(trainer.step(x, y.slice(0, culprit ? 3 : 4), options),
                    Contains("4 inputs but 3 targets"));
  CHECK_THROWS_WITH(trainer.step(x, y, {.micro_batches = culprit ? 0 : 1}),
                    Contains("micro_batches needs to be 1 or more"));
  if (world().size() > 1) {
    CHECK_THROWS_WITH(trainer.step(x, y, {.micro_batches = culprit ? 2 : 1}),
                      Contains("rank 0 has micro_batches = 1"));
    CHECK_THROWS_WITH(trainer.evaluate(pairs(9), {.batch_size = culprit ? 2 : 3}),
                      Contains("rank 0 has batch_size = 3"));
  }
  y(0, 0) = culprit ? 101 : 0;
  CHECK_THROWS_WITH(trainer.step(x, y, options), Contains("has a bad key"));
  CHECK(same_state(model, Normed{}));
  y(0, 0) = 0;
  trainer.step(x, y, options);
  CHECK_FALSE(same_state(model, Normed{}));
  CHECK(same_on_all_ranks(all_values(model)));
}

}  // namespace mpi_coupled_loss_test
