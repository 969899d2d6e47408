// A model, a setting or a world that changes while a trainer uses it.
#include <optional>
#include <stdexcept>
#include <utility>

#include "mpi/world.hpp"
#include "train/coupled.hpp"

namespace mpi_changes_cpu_test {

using namespace coupled;

TEST_CASE("A step gives all ranks the weights that only rank 0 was given", "[any]") {
  const auto x = random_batch<Row>(4, 1);
  const auto y = random_batch<Code>(4, 2);
  const Index samples = world().rank() + 1 == world().size() ? 4 : 0;
  Encoder shared;
  Encoder alone;
  Trainer trainer{shared, InfoNce{}, descent, MpiAverage{world()}};
  Trainer reference{alone, InfoNce{}, descent};
  for (const float bias : {1.0F, -1.0F}) {
    if (world().rank() == 0) set_values(shared, "3.bias", {bias, 0});
    set_values(alone, "3.bias", {bias, 0});
    trainer.step(x.slice(0, samples), y.slice(0, samples));
    reference.step(x, y);
    CHECK(distance(all_values(shared), all_values(alone)) < 1e-6);
  }
}

struct FailsOnRank1 {
  static void adjust(auto& /*optimizer*/, const auto& event) {
    if (event.rank == 1) throw std::runtime_error("no rate");
  }
};

TEST_CASE("What only one rank changes, or its schedule throws, is an error on all", "[2][3]") {
  Encoder model;
  Trainer trainer{model, InfoNce{}, descent, MpiAverage{world()}};
  const auto step = [&] { trainer.step(random_batch<Row>(2), random_batch<Code>(2)); };
  if (world().rank() == 1) trainer.optimizer().lr = 0.5;
  CHECK_THROWS_WITH(step(), "the ranks differ: rank 0 has lr = 0.2, but rank 1 has lr = 0.5");
  trainer.optimizer() = descent;
  if (world().rank() == 1) model.freeze("0");
  CHECK_THROWS_WITH(step(), Contains("rank 1 has frozen 0.weight"));
  model.unfreeze();
  CHECK_THROWS_WITH(trainer.fit(pairs(9), {}, FailsOnRank1{}), Contains("no rate"));
  CHECK(same_state(model, Encoder{}));
}

TEST_CASE("A trainer under MPI follows its model, and throws once its world is gone", "[any]") {
  std::optional<MpiWorld> own_world{std::in_place};
  std::optional<Encoder> model{std::in_place};
  Trainer trainer{*model, InfoNce{}, descent, MpiAverage{*own_world}};
  Encoder moved = *std::exchange(model, std::nullopt);  // NOLINT(misc-const-correctness): trained
  trainer.fit(pairs(9));
  own_world.reset();
  CHECK_THROWS_WITH(trainer.fit(pairs(9)), "the MpiWorld of this policy was destroyed");
  Encoder alone;
  Trainer{alone, InfoNce{}, descent}.fit(pairs(9));
  CHECK(distance(all_values(moved), all_values(alone)) < 1e-6);
}

TEST_CASE("A parameter server refuses a change that its workers would not hear of", "[2][3]") {
  Encoder model;
  Trainer trainer{model, InfoNce{}, descent, MpiParameterServer{world()}};
  const OnStepEnd meddle{[&](const Progress& /*progress*/) { model.set_dropout("2", 0.5); }};
  CHECK_THROWS_WITH(trainer.fit(pairs(9), {.batch_size = 3}, meddle),
                    Contains("change them in on_epoch_end"));
}

}  // namespace mpi_changes_cpu_test
