#include <vector>

#include "lamina/layers/layers.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/train/schedules/schedules.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"
#include "support/scratch.hpp"

namespace scheduled_fit_test {

using namespace lamina;

using In = Shape<2, 3, 4>;
using Small = Model<Sequential<Flatten, Linear<4>>, In, support::Tested, double>;

TEST_CASE("OneCycleLR's rate and momentum reach the update", "[pytorch]") {
  parity::fit<Small>("schedules/fit", SGD{.lr = 0.2}, OneCycleLR{.pct_start = 0.5});
}

struct Rates {
  std::vector<double>* seen;
  Index last_epoch;

  void on_epoch_end(const auto& event) const {
    seen->push_back(event.lr);
    if (event.epoch == last_epoch) event.suspend();
  }
};

TEST_CASE("ReduceLROnPlateau goes on from a checkpoint") {
  const support::Scratch scratch;
  const TensorDataset data{Batch<In, Cpu, double>(2), Batch<Shape<4>, Cpu, double>(2)};
  std::vector<double> rates;
  const auto run = [&](Index last_epoch, Index milestone) {
    Small model;
    Trainer trainer{model, MSELoss{}, SGD{.lr = 0.25}};
    // No fall of the loss is large enough to count.
    trainer.fit(data, {.epochs = 9}, MultiStepLR{.milestones = {milestone}, .gamma = 0.25},
                ReduceLROnPlateau{.factor = 0.5, .patience = 1, .threshold = 1},
                Rates{&rates, last_epoch}, Checkpoint{.directory = scratch.path()});
  };
  run(3, 8);
  REQUIRE_THROWS_WITH(run(8, 7), Contains("milestones"));
  run(8, 8);
  REQUIRE(rates ==
          std::vector{0x1p-2, 0x1p-2, 0x1p-2, 0x1p-3, 0x1p-3, 0x1p-4, 0x1p-4, 0x1p-5, 0x1p-7});
}

}  // namespace scheduled_fit_test
