#include <algorithm>
#include <iostream>
#include <sstream>
#include <string>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace progress_bar_test {

using namespace lamina;

constexpr Progress midway{.epoch = 1,
                          .epochs = 3,
                          .step = 150,
                          .steps = 300,
                          .batch = 50,
                          .batches = 100,
                          .samples = 130'000,
                          .metrics = {.loss = 0.25, .accuracy = 0.9125}};

// What a body writes to std::cerr.
std::string errors_of(const auto& body) {
  const std::ostringstream captured;
  std::streambuf* usual = std::cerr.rdbuf(captured.rdbuf());
  body();
  std::cerr.rdbuf(usual);
  return captured.str();
}

TEST_CASE("A plain line has the loss, accuracy, speed and time left") {
  REQUIRE(detail::progress_line(midway, 65, 0) ==
          "epoch 2/3  batch 50/100  loss 0.2500  accuracy 91.2%  2000 samples/s  1:05 left");
  Progress regression = midway;
  regression.metrics = {.loss = 3};
  regression.step = regression.steps;
  REQUIRE_THAT(detail::progress_line(regression, 3725, 0),
               Contains("loss 3.0000  34.9 samples/s  1:02:05 in all"));
}

TEST_CASE("A terminal's line has a bar, and never reaches the last column") {
  REQUIRE(detail::progress_line(midway, 65, 80) ==
          "epoch 2/3 [######......] loss 0.2500  accuracy 91.2%  2000 samples/s  1:05 left");
  for (int columns = 1; columns < 130; ++columns) {
    REQUIRE(std::ssize(detail::progress_line(midway, 65, columns)) < columns);
  }
}

TEST_CASE("fit prints a line an epoch with a ProgressBar, and nothing without") {
  Model<Identity, Shape<1>> model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  const TensorDataset data{Batch<Shape<1>>{{1}, {1}, {2}}, Batch<Shape<1>>(3)};
  const FitOptions options{.epochs = 2, .batch_size = 2};
  REQUIRE(errors_of([&] { trainer.fit(data, options); }).empty());

  const std::string shown = errors_of([&] { trainer.fit(data, options, ProgressBar{}); });
  REQUIRE_THAT(shown, Contains("epoch 1/2") && Contains("epoch 2/2") && Contains("loss 2.0000"));
  REQUIRE(std::ranges::count(shown, '\n') == 2);
  REQUIRE((shown.find('\r') != std::string::npos) == (detail::terminal_columns() > 0));
}

}  // namespace progress_bar_test
