// Checkpoints and stopping on several ranks.
#include <filesystem>

#include "mpi/world.hpp"
#include "train/resumable.hpp"

namespace resume_cpu_test {

using namespace resumable;

// Each rank has a folder of its own, so only rank 0's can be what they resume from.
TEST_CASE("A single process's run resumes on any number of ranks, under either policy", "[any]") {
  const Scratch scratch;
  const Outcome expected = run<Cpu>({.directory = scratch / "whole"});
  const auto resume = [&](const char* name, const auto& policy) {
    const Checkpoint checkpoint{.directory = scratch / name, .every_steps = 2};
    if (world().rank() == 0) CHECK_THROWS_WITH(run<Cpu>(checkpoint, 5), "broken");
    const Outcome found = run<Cpu>(checkpoint, -1, policy);
    CHECK(distance(found.weights, expected.weights) < 1e-5);
    CHECK(distance(found.losses, expected.losses) < 1e-5);
    CHECK(same_on_all_ranks(found.weights));
    CHECK(std::filesystem::exists(scratch / name / "step-000000008.safetensors") ==
          (world().rank() == 0));
    CHECK(std::filesystem::exists(scratch / name) == (world().rank() == 0));
  };
  resume("average", MpiAverage{world(), {.sync_batch_norm = true}});
  resume("server", MpiParameterServer{world(), {.staleness = 0}});
}

TEST_CASE("Every rank gets a long run's history, or hears that the data has changed", "[any]") {
  const Scratch scratch;
  const auto fit = [&](const char* name, Index broken_at, const auto& validation) {
    Model<Net, Row> model;
    const auto crash = [&](const Progress& progress) {
      if (progress.step == broken_at) throw Error{"broken"};
    };
    const History history = Trainer{model, CrossEntropyLoss{}, Adam{}, MpiAverage{world()}}.fit(
        data(), {.epochs = 302}, Validation{validation}, OnStepEnd{crash},
        Checkpoint{.directory = scratch / name, .every_steps = 300, .keep_best = false});
    Elements figures = all_values(model);
    for (const Metrics& metrics : history.validation) figures.push_back(metrics.loss);
    return figures;
  };
  CHECK_THROWS_WITH(fit("run", 301, data()), Contains("broken"));
  CHECK(std::filesystem::exists(scratch / "run/history.bin") == (world().rank() == 0));
  const TensorDataset other{random_batch<Row>(11), cycling_labels(11, 2)};
  CHECK_THROWS_WITH(fit("run", -1, other), Contains("the validation set's labels have changed"));
  CHECK(fit("run", -1, data()) == fit("whole", -1, data()));
}

TEST_CASE("If rank 0 cannot write its checkpoints, every rank hears why", "[any]") {
  const Scratch scratch;
  CHECK_THROWS_WITH(
      run<Cpu>({.directory = scratch.write("file", "") / "run"}, -1, MpiAverage{world()}),
      Contains("cannot make the folder"));
}

TEST_CASE("One rank's stop ends the run on all, and their metrics are of the whole", "[any]") {
  Model<Net, Row> model;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}, MpiAverage{world()}};
  Index steps = 0;
  trainer.fit(data(), {.epochs = 2, .batch_size = 4}, OnStepEnd{[&](const auto& event) {
                if (++steps == 2 && event.rank == world().size() - 1) event.stop();
              }});
  CHECK(steps == 2);
  Trainer alone{model, CrossEntropyLoss{}, Adam{}};
  CHECK(trainer.confusion_matrix(data()).counts == alone.confusion_matrix(data()).counts);
  CHECK(trainer.evaluate(data(), {.top_k = 2}).top_k_accuracy ==
        alone.evaluate(data(), {.top_k = 2}).top_k_accuracy);
}

}  // namespace resume_cpu_test
