// Resuming, on each device.
#include <algorithm>
#include <filesystem>

#include "support/catch.hpp"
#include "train/resumable.hpp"

namespace checkpoint_test {

using namespace resumable;

TEST_CASE("A run that is broken at any step and resumed ends as an unbroken one, bit for bit") {
  const Scratch whole;
  const Outcome expected = run<Tested>({.directory = whole / "run"});
  // The last epoch is the best, so EarlyStopping leaves the last weights.
  REQUIRE(expected.losses[5] < (std::min)(expected.losses[3], expected.losses[4]));
  for (const Index every : {0, 1, 2}) {
    for (const Index step : {1, 3, 5, 8}) {
      const Scratch scratch;
      const Checkpoint checkpoint{.directory = scratch / "run", .every_steps = every};
      REQUIRE_THROWS_WITH(run<Tested>(checkpoint, step), "broken");
      const Outcome found = run<Tested>(checkpoint);
      REQUIRE(found.weights == expected.weights);
      REQUIRE(found.losses == expected.losses);
      REQUIRE(found.counted == 9);
      REQUIRE(found.steps_here <= 9 - step + (every == 0 ? 3 : every));
    }
  }
  const Outcome again = run<Tested>({.directory = whole / "run"});
  REQUIRE(again.steps_here == 0);
  REQUIRE(again.weights == expected.weights);
  REQUIRE(again.losses == expected.losses);
}

// The files are never written again: every later release must open them.
TEST_CASE("A checkpoint of each version, saved on a CPU, resumes to the weights that it did then") {
  const Scratch scratch;
  const std::filesystem::path fixtures = LAMINA_FIXTURES;
  // The second has the optional notes too: the layers' options and the data's fingerprint.
  std::filesystem::copy(fixtures / GENERATE("checkpoint_1", "checkpoint_1_full", "checkpoint_2"),
                        scratch / "run");
  const Outcome found = run<Tested>({.directory = scratch / "run"});
  Model<Net, Row, Tested> expected;
  load(expected, fixtures / "checkpoint_1_result.safetensors");
  REQUIRE(found.steps_here == 4);
  REQUIRE(found.counted == 9);
  REQUIRE(distance(found.weights, all_values(expected)) < 1e-5);
}

}  // namespace checkpoint_test
