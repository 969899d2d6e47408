// The defaults that tests/api cannot assert, since these types are not literal. They never change.
#include "lamina/train/averaging.hpp"
#include "lamina/train/callbacks/csv_log.hpp"
#include "lamina/train/callbacks/tensorboard.hpp"
#include "lamina/train/checkpoint/checkpoint.hpp"
#include "lamina/train/schedules/factor_schedules.hpp"
#include "support/catch.hpp"

namespace train_defaults_cpu_test {

using namespace lamina;

TEST_CASE("Checkpoints and logs keep their defaults") {
  const Checkpoint checkpoint{.directory = "run"};
  CHECK(checkpoint.every_steps == 0);
  CHECK(checkpoint.keep == 3);
  CHECK(checkpoint.max_bytes == 0);
  CHECK(checkpoint.keep_best);
  CHECK(checkpoint.monitor == Monitor::loss);
  CHECK(checkpoint.check_data);

  const TensorBoard board{.directory = "logs"};
  CHECK(board.every_steps == 1);
  CHECK(board.histograms_every_epochs == 1);
  CHECK(board.histograms_every_steps == 0);

  CHECK(CsvLog{.path = "log.csv"}.every_steps == 1);
}

TEST_CASE("Schedules with milestones keep their defaults") {
  const MultiStepLR steps;
  CHECK(steps.milestones.empty());
  CHECK(steps.gamma == 0.1);
  CHECK((steps.per == Per::batch && steps.drive == Drive::lr));

  const PiecewiseLinearLR pieces;
  CHECK((pieces.milestones.empty() && pieces.factors.empty()));
  CHECK((pieces.per == Per::batch && pieces.drive == Drive::lr));
}

TEST_CASE("AveragingOptions keeps its defaults") {
  const AveragingOptions views;
  CHECK(views.horizontal_flip);
  CHECK(!views.vertical_flip);
  CHECK(views.padding == 0);
  CHECK(views.fill[0] == 0);
  CHECK(views.padding_mode == PaddingMode::constant);
  CHECK(views.probabilities);
}

}  // namespace train_defaults_cpu_test
