// Tests training on samples of varying length, on any number of ranks.
#include "mpi/world.hpp"
#include "train/ragged.hpp"

namespace mpi_ragged_test {

using namespace ragged;

void check_alike(const Elements& found, const Elements& expected) {
  CHECK(distance(found, expected) < 1e-5);
  CHECK(same_on_all_ranks(found));
}

TEST_CASE("Under either policy, samples of varying length train as on one process", "[any]") {
  const MpiAverage average{world(), {.bucket_bytes = 64}};
  const MpiParameterServer server{world(), {.staleness = 0}};
  const auto sentences = with_lengths(Sentences{});
  // The last batch has one sample, so the other ranks have none.
  FitOptions options{.epochs = 2, .batch_size = 11, .group_by_length = GENERATE(false, true)};
  const Elements alone = trained<Tagger>(CrossEntropyLoss{}, sentences, options);
  options.micro_batches = 2;
  check_alike(trained<Tagger>(CrossEntropyLoss{}, sentences, options, average), alone);
  check_alike(trained<Tagger>(CrossEntropyLoss{}, sentences, options, server), alone);

  const RaggedDataset frames{recordings(1, 12), recordings(2, 12)};
  check_alike(trained<Regressor>(centred_error, frames, options, average),
              trained<Regressor>(centred_error, frames, options));
}

TEST_CASE("In a step, a loss that mixes samples needs the same lengths on every rank", "[any]") {
  Regressor model;
  fit_standardize(model, RaggedDataset{recordings(1), recordings(2)});
  Regressor alone = model;
  Trainer trainer{model, centred_error, descent, MpiAverage{world()}};
  if (world().size() > 1) {
    const Batch<Frames> own(2, 3 + world().rank());
    CHECK_THROWS_WITH(trainer.step(own, own), Contains("Pad each shard to the longest sample"));
    CHECK(same_state(model, alone));
  }
  // The extents of an empty shard do not matter.
  Batch<Frames> x(2, 3);
  fill_normal(x, Seed{1});
  const Batch<Frames> shard = world().rank() == world().size() - 1 ? x : Batch<Frames>{};
  trainer.step(shard, shard);
  Trainer{alone, centred_error, descent}.step(x, x);
  check_alike(all_values(model), all_values(alone));
}

}  // namespace mpi_ragged_test
