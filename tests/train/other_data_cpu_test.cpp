// A checkpoint of a run on other data is refused.
#include <filesystem>
#include <string>
#include <utility>

#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "train/logged_run.hpp"

namespace other_data_test {

using namespace logged_run;
using support::Scratch;

constexpr Index size = 4000;

// The last column is in far smaller units than the others.
Data table(const auto& change) {
  Batch<Row> x = support::random_batch<Row>(size);
  Labels y = support::cycling_labels(size, 2);
  for (Index i = 0; i < size; ++i) x(i, 2) *= 1e-3F;
  change(x, y);
  return {x, y};
}

struct FinishedRun : Scratch {
  Data same = table([](auto& /*x*/, auto& /*y*/) {});
  Run run{.folder = path(), .epochs = 1, .batch_size = size, .train = same, .validation = same};

  FinishedRun() { run(); }
};

TEST_CASE_METHOD(FinishedRun, "A change to any label or input is refused, and named") {
  const bool validation = GENERATE(false, true);
  const auto resume_with = [&](const auto& change) {
    (validation ? run.validation : run.train) = table(change);
    run();
  };
  const std::string set = validation ? "the validation set's " : "the training set's ";
  CHECK_THROWS_WITH(resume_with([](auto& /*x*/, auto& y) {
                      for (Index i = 3; i < size; i += 10) y(i) = 1 - y(i);
                    }),
                    Contains(set + "labels have changed among samples 0 to 3999."));
  CHECK_THROWS_WITH(resume_with([](auto& /*x*/, auto& y) { y(777) = 1 - y(777); }),
                    Contains(set + "labels have changed among samples 750 to 999."));
  CHECK_THROWS_WITH(resume_with([](auto& /*x*/, auto& y) { std::swap(y(1), y(2)); }),
                    Contains(set + "labels have changed among samples 0 to 249."));
  CHECK_THROWS_WITH(resume_with([](auto& x, auto& /*y*/) { x(3999, 2) += 1e-4F; }),
                    Contains(set + "inputs have changed among samples 3750 to 3999."));
  CHECK_THROWS_WITH(resume_with([](auto& x, auto& /*y*/) { std::swap(x(1, 0), x(2, 0)); }),
                    Contains(set + "inputs have changed"));
  CHECK_THROWS_WITH(resume_with([](auto& x, auto& y) {
                      std::swap(x(5, 0), x(5, 1));
                      y(5) = 1 - y(5);
                    }),
                    Contains(set + "inputs have changed") && Contains("its labels have changed"));
}

TEST_CASE_METHOD(FinishedRun, "Another processor's rounding passes, but cannot add up") {
  const auto scaled = [](float even, float odd) {
    return table([&](auto& x, auto& /*y*/) {
      for (Index i = 0; i < x.size(); ++i) x.data()[i] *= i % 2 == 0 ? even : odd;
    });
  };
  run.train = scaled(1.00001F, 1.00001F);
  run.validation = scaled(1.00001F, 0.99999F);
  run.epochs = 2;
  CHECK(run().train.size() == 2);

  const auto drift = [&] {
    for (float factor = 1; run.epochs < 40; ++run.epochs) {
      factor += 1e-5F;
      run.train = scaled(factor, factor);
      run();
    }
  };
  CHECK_THROWS_WITH(drift(), Contains("the training set's inputs have changed"));
}

TEST_CASE_METHOD(FinishedRun, "A validation set of another size, or none, is refused") {
  run.validation = samples(7);
  CHECK_THROWS_WITH(run(), Contains("the validation set had 4000 samples, and has 7"));

  const auto without = [&](const char* folder) {
    Tiny model;
    Trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5}}.fit(
        same, {.batch_size = size}, Checkpoint{.directory = path() / folder});
  };
  CHECK_THROWS_WITH(without("run"), Contains("its validation is true, but this run's is false"));
  without("other");
  run.checkpoints = "other";
  CHECK_THROWS_WITH(run(), Contains("its validation is false, but this run's is true"));
}

TEST_CASE("A checkpoint of version 1 refuses a change to one of the samples that it knows") {
  const Scratch scratch;
  std::filesystem::copy(std::filesystem::path{LAMINA_FIXTURES} / "checkpoint_1_logs/run",
                        scratch / "run");
  Labels labels = support::cycling_labels(10, 2);
  labels(4) = 1;
  const Run run{.folder = scratch.path(), .train = {support::random_batch<Row>(10), labels}};
  CHECK_THROWS_WITH(run(), Contains("other data: training sample 4 has changed"));
}

}  // namespace other_data_test
