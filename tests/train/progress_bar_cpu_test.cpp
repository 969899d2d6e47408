#include <algorithm>
#include <iostream>
#include <sstream>
#include <string>

#include "lamina/io/terminal/progress_meter.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"

namespace progress_bar_test {

using namespace lamina;

const Progress midway{.epoch = 1,
                      .epochs = 3,
                      .step = 150,
                      .steps = 300,
                      .batch = 50,
                      .batches = 100,
                      .samples = 130'000,
                      .metrics = {.loss = 0.25, .accuracy = 0.9125}};

constexpr detail::RunTotals all_of_it{.steps = 150, .samples = 130'000, .seconds = 65};

// What a body writes to std::cerr.
std::string errors_of(const auto& body) {
  const std::ostringstream captured;
  std::streambuf* usual = std::cerr.rdbuf(captured.rdbuf());
  body();
  std::cerr.rdbuf(usual);
  return captured.str();
}

TEST_CASE("A plain line has the loss, accuracy, speed and time left") {
  REQUIRE(detail::progress_line(midway, all_of_it, 0) ==
          "epoch 2/3  batch 50/100  loss 0.2500  accuracy 91.2%  2000 samples/s  1:05 left");
  Progress regression = midway;
  regression.metrics = {.loss = 3};
  regression.step = regression.steps;
  REQUIRE_THAT(detail::progress_line(regression, {300, 130'000, 3725}, 0),
               Contains("loss 3.0000  34.9 samples/s  1:02:05 in all"));
}

TEST_CASE("After a resume, the speed and the time left come from this process's work") {
  REQUIRE_THAT(detail::progress_line(midway, {.steps = 10, .samples = 500, .seconds = 2}, 0),
               Contains(" 250 samples/s  0:30 left"));

  // The samples that an earlier process did are all that there are here.
  Progress resumed = midway;
  const std::string shown = errors_of([&] {
    detail::ProgressDisplay display;
    display.begin(resumed);
    resumed.step += 50;
    resumed.batch += 50;
    display.show(resumed);
  });
  REQUIRE_THAT(shown, Contains(" 0.0 samples/s"));
  REQUIRE(shown.starts_with("resumed after step 150 of 300\n"));
}

TEST_CASE("A resumed run that takes no step says why") {
  const auto shown = [](const Progress& progress) {
    return errors_of([&] {
      detail::ProgressDisplay display;
      display.begin(progress);
      display.end(progress);
    });
  };
  CHECK(shown(midway) ==
        "resumed after step 150 of 300\nthe run had stopped early, so no step was taken\n");
  CHECK(shown({.step = 9, .steps = 9}) ==
        "resumed after step 9 of 9, so nothing is left to train\n");
}

TEST_CASE("A terminal's line has a bar, and never reaches the last column") {
  REQUIRE(detail::progress_line(midway, all_of_it, 80) ==
          "epoch 2/3 [######......] loss 0.2500  accuracy 91.2%  2000 samples/s  1:05 left");
  for (int columns = 1; columns < 130; ++columns) {
    REQUIRE(std::ssize(detail::progress_line(midway, all_of_it, columns)) < columns);
  }
}

TEST_CASE("fit prints a line an epoch with a ProgressBar, and nothing without") {
  Model<Identity, Shape<1>> model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  const TensorDataset data{Batch<Shape<1>>{{1}, {1}, {2}}, Batch<Shape<1>>(3)};
  const TensorDataset held_out{Batch<Shape<1>>{{3}}, Batch<Shape<1>>(1)};
  const FitOptions options{.epochs = 2, .batch_size = 2};
  REQUIRE(errors_of([&] { trainer.fit(data, options); }).empty());

  const auto shown_until = [&](Index last_step) {
    const auto stop = [=](const auto& event) {
      if (event.step == last_step) event.stop();
    };
    return errors_of(
        [&] { trainer.fit(data, options, Validation{held_out}, OnStepEnd{stop}, ProgressBar{}); });
  };
  const std::string shown = shown_until(4);
  REQUIRE_THAT(shown, Contains("epoch 1/2") && Contains("loss 2.0000") &&
                          Contains("\nepoch 2/2  validation loss 9.0000\n"));
  REQUIRE(std::ranges::count(shown, '\n') == 4);
  REQUIRE((shown.find('\r') != std::string::npos) == (detail::terminal_columns() > 0));

  // A stop within an epoch adds a last line, and one at its end does not.
  REQUIRE(std::ranges::count(shown_until(2), '\n') == 2);
  const std::string stopped = shown_until(3);
  REQUIRE(std::ranges::count(stopped, '\n') == 3);
  REQUIRE_THAT(stopped, Contains("epoch 2/2") && Contains(" in all"));
  REQUIRE(stopped.back() == '\n');
}

TEST_CASE("A ProgressMeter ends with one line, at its total or when it is finished") {
  const std::string whole = errors_of([] {
    ProgressMeter meter{"playing", 5};
    meter.advance();
    meter.advance(7, "score 12");
    meter.advance();
    meter.finish();
  });
  REQUIRE_THAT(whole, Contains("playing ") && Contains(" 5/5  score 12  ") && Contains(" in all"));
  REQUIRE(std::count(whole.begin(), whole.end(), '\n') == 1);

  REQUIRE_THAT(errors_of([] {
                 ProgressMeter meter{"playing", 5};
                 meter.advance(2, "score 3");
                 meter.advance();
                 meter.finish();
               }),
               Contains(" 3/5  score 3  ") && Contains(" in all"));
  REQUIRE_THAT(errors_of([] { ProgressMeter{"nothing", 0}.finish(); }), Contains(" 0/0 "));

  REQUIRE_THROWS_WITH((ProgressMeter{"playing", -1}), Contains("a total of 0 or more"));
  REQUIRE_THROWS_WITH((ProgressMeter{"playing", 1}.advance(-1)), Contains("cannot go back"));
}

}  // namespace progress_bar_test
