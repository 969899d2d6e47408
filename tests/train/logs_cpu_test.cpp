#include <algorithm>
#include <csignal>
#include <filesystem>
#include <numeric>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "io/event_reader.hpp"
#include "lamina/train/callbacks/csv_log.hpp"
#include "lamina/train/callbacks/curves.hpp"
#include "lamina/train/callbacks/tensorboard.hpp"
#include "support/german_locale.hpp"
#include "support/models.hpp"

namespace logs_test {

using namespace lamina;
using namespace event_reader;
using support::read_file;
using Steps = std::vector<std::int64_t>;

struct Crash {};

// Four epochs of five steps, with a checkpoint at every tenth.
struct Job : support::Scratch {
  Checkpoint checkpoint{.directory = path() / "checkpoints", .every_steps = 10};
  TensorBoard board{path() / "logs"};
  CsvLog csv{path() / "csv" / "log.csv"};
  Index batch_size = 2;
  Index signalled_step = 0;
  bool dies_after_epoch = false;  // once it is logged, and before it is saved

  History run(Index last_step = 0, int fits = 1) const {
    Model<Linear<2>, Shape<3>> model;
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.5}};
    const TensorDataset data{support::random_batch<Shape<3>>(10), support::cycling_labels(10, 2)};
    const auto crash = [&](const auto& event) {
      if (event.total_steps == last_step) throw Crash{};
      if (event.total_steps == signalled_step) std::raise(SIGTERM);
    };
    const auto die = [&](const Progress& /*progress*/) {
      if (dies_after_epoch) throw Crash{};
    };
    History history;
    for (int i = 0; i < fits; ++i) {
      Checkpoint own = checkpoint;
      own.directory /= std::to_string(i);
      history = trainer.fit(data, {.epochs = 4, .batch_size = batch_size}, own, Validation{data},
                            board, csv, OnStepEnd{crash}, OnEpochEnd{die});
    }
    return history;
  }

  // The log's rows, without the heading.
  std::vector<std::vector<std::string>> rows() const {
    std::istringstream lines{read_file(csv.path)};
    std::vector<std::vector<std::string>> result;
    for (std::string line; std::getline(lines, line);) {
      std::istringstream cells{line + ','};
      result.emplace_back();
      for (std::string cell; std::getline(cells, cell, ',');) result.back().push_back(cell);
      REQUIRE(result.back().size() == 10);
    }
    return {result.begin() + 1, result.end()};
  }

  Steps csv_steps() const {
    Steps steps;
    for (const auto& row : rows()) steps.push_back(std::stoll(row[0]));
    return steps;
  }
  Steps board_steps(const std::string& tag) const {
    return steps_of(points_in(board.directory)[tag]);
  }
};

Steps up_to(std::size_t last) {
  Steps steps(last);
  std::iota(steps.begin(), steps.end(), 1);
  return steps;
}

TEST_CASE("The logs hold each step's and each epoch's figures, in any locale") {
  const Job job;
  const History history = [&] {
    const support::GermanLocale german;
    return job.run();
  }();
  auto points = points_in(job.board.directory);
  const auto rows = job.rows();
  REQUIRE(job.csv_steps() == up_to(20));
  REQUIRE(job.board_steps("batch/loss") == up_to(20));
  for (const char* tag : {"train/loss", "train/accuracy", "validation/loss", "validation/accuracy",
                          "weights/weight", "gradients/bias"}) {
    REQUIRE(job.board_steps(tag) == Steps{5, 10, 15, 20});
  }
  CHECK_FALSE(points.contains("train/top_k_accuracy"));

  double losses = 0;
  for (std::size_t i = 15; i < 20; ++i) {
    // The text is a double, which stof may round the other way if it is halfway between floats.
    CHECK(number_in<float>(points["batch/loss"][i].content) ==
          static_cast<float>(std::stod(rows[i][3])));
    losses += std::stod(rows[i][3]);
  }
  CHECK(losses / 5 == Approx(history.train[3].loss));
  CHECK(number_in<float>(points["batch/lr"][0].content) == 0.5F);
  CHECK(number_in<float>(points["validation/loss"][3].content) ==
        Approx(history.validation[3].loss));
  CHECK(number_in<double>(fields_of(points["weights/weight"][0].content)[3]) == 6);
  CHECK((rows[19][1] == "4" && rows[19][2] == "0.5"));
  CHECK(std::stod(rows[19][4]) == history.train[3].loss);
  CHECK(std::stod(rows[19][8]) == history.validation[3].accuracy);
  CHECK((rows[18][4].empty() && rows[18][7].empty() && rows[19][9].empty()));
}

TEST_CASE("The logs have one value a step after a resume") {
  const Job unbroken;
  unbroken.run();
  Job job;
  job.checkpoint.every_steps = GENERATE(10, 12);  // at an epoch's end, and within one
  REQUIRE_THROWS_AS(job.run(16), Crash);
  const std::string tail = GENERATE(std::string{}, std::string{"1"}, std::string("\0\0\n", 3));
  job.write(job.csv.path, read_file(job.csv.path) + tail);
  job.run();
  CHECK(read_file(job.csv.path) == read_file(unbroken.csv.path));
  CHECK(job.board_steps("batch/loss") == up_to(20));
  CHECK(job.board_steps("validation/loss") == Steps{5, 10, 15, 20});
}

TEST_CASE("An epoch that a signal left unfinished is logged once, however many runs try") {
  Job unbroken;
  Job job;
  const Index step = GENERATE(1, 10);
  for (Job* each : {&unbroken, &job}) {
    each->batch_size = step == 1 ? 10 : 2;
    each->board.histograms_every_steps = step == 1 ? 0 : 2;
  }
  unbroken.run();

  job.signalled_step = step;
  const auto before = std::signal(SIGTERM, [](int /*kind*/) {});
  const History history = job.run();
  std::signal(SIGTERM, before);
  REQUIRE(history.stopped);
  job.dies_after_epoch = true;
  for (int i = 0; i < 2; ++i) REQUIRE_THROWS_AS(job.run(), Crash);
  job.dies_after_epoch = false;
  job.run();

  CHECK(read_file(job.csv.path) == read_file(unbroken.csv.path));
  CHECK_FALSE(std::filesystem::exists(job / "csv" / "log.1.csv"));
  auto points = points_in(job.board.directory);
  for (auto& [tag, expected] : points_in(unbroken.board.directory)) {
    INFO(tag);
    if (tag.starts_with("gradients/")) {
      std::erase_if(expected, [&](const Point& point) { return point.step == step; });
    }
    REQUIRE(steps_of(points[tag]) == steps_of(expected));
    CHECK(std::equal(expected.begin(), expected.end(), points[tag].begin(),
                     [](const Point& a, const Point& b) { return a.content == b.content; }));
  }
}

TEST_CASE("A finished call of fit that resumes leaves a later call's logs") {
  const Job job;
  REQUIRE_THROWS_AS(job.run(33, 2), Crash);
  job.run(0, 2);
  CHECK(job.csv_steps() == up_to(40));
  CHECK(job.board_steps("batch/loss") == up_to(40));
}

TEST_CASE("The logs' periods choose the steps") {
  Job job;
  job.csv.every_steps = job.board.every_steps = 8;
  job.board.histograms_every_epochs = 2;
  job.board.histograms_every_steps = 4;
  job.run();
  CHECK(job.csv_steps() == Steps{5, 8, 10, 15, 16, 20});
  CHECK(job.board_steps("batch/lr") == Steps{8, 16});
  CHECK(job.board_steps("gradients/weight") == Steps{4, 8, 10, 12, 16, 20});

  Job sparse;
  sparse.csv.every_steps = sparse.board.every_steps = sparse.board.histograms_every_epochs = 0;
  sparse.run();
  CHECK(sparse.csv_steps() == Steps{5, 10, 15, 20});
  CHECK(points_in(sparse.board.directory).size() == 4);

  sparse.csv.every_steps = -1;
  CHECK_THROWS_WITH(sparse.run(), Contains("CsvLog needs every_steps of 0 or more"));
  sparse.board.every_steps = -1;
  CHECK_THROWS_WITH(sparse.run(), Contains("TensorBoard needs periods of 0 or more"));
}

TEST_CASE("A new run moves an older CSV log aside") {
  const Job job;
  std::vector<std::string> logs;
  for (const Index steps : {4, 3, 2}) {
    REQUIRE_THROWS_AS(job.run(steps), Crash);
    logs.push_back(read_file(job.csv.path));
  }
  CHECK(job.csv_steps() == up_to(2));
  CHECK(read_file(job / "csv" / "log.1.csv") == logs[0]);
  CHECK(read_file(job / "csv" / "log.2.csv") == logs[1]);
}

TEST_CASE("A trainer that has not resumed continues only the CSV log that it wrote") {
  const Job job;
  const TensorDataset data{support::random_batch<Shape<3>>(10), support::cycling_labels(10, 2)};
  const auto fit = [&](auto& trainer, const std::filesystem::path& log) {
    trainer.fit(data, {.batch_size = 5}, CsvLog{log});
  };
  Model<Linear<2>, Shape<3>> model;
  Trainer first{model, CrossEntropyLoss{}, SGD{}};
  fit(first, job.csv.path);
  fit(first, job / "csv" / "." / "log.csv");
  CHECK(job.csv_steps() == up_to(4));
  const std::string first_log = read_file(job.csv.path);

  Trainer second{model, CrossEntropyLoss{}, SGD{}};
  fit(second, job / "warm-up.csv");
  fit(second, job.csv.path);
  CHECK(job.csv_steps() == Steps{3, 4});
  CHECK(read_file(job / "csv" / "log.1.csv") == first_log);
  const std::string second_log = read_file(job.csv.path);

  fit(first, job.csv.path);
  CHECK(job.csv_steps() == Steps{5, 6});
  CHECK(read_file(job / "csv" / "log.2.csv") == second_log);
}

TEST_CASE("CsvLog leaves a file alone that is not its own") {
  const Job job;
  job.write(job.csv.path, "step,epoch\n1,2\n");
  CHECK_THROWS_WITH(job.run(), Contains("log.csv: it is not a log that CsvLog wrote"));
  CHECK(read_file(job.csv.path) == "step,epoch\n1,2\n");

  std::filesystem::remove(job.csv.path);
  REQUIRE_THROWS_AS(job.run(12), Crash);
  const std::string edited = read_file(job.csv.path) + "my notes\n";
  job.write(job.csv.path, edited);
  CHECK_THROWS_WITH(job.run(), Contains("log.csv: line 14 is not a row"));
  CHECK(read_file(job.csv.path) == edited);
}

TEST_CASE("A damaged CSV log is refused, or read up to a whole row") {
  const Job job;
  job.run();
  const std::string whole = read_file(job.csv.path);
  const std::string letters{"\n,-9x\0", 6};
  std::mt19937 random{1};
  for (int round = 0; round < 300; ++round) {
    std::string damaged = whole.substr(0, 200 + random() % (whole.size() - 200));
    for (int i = 0; i < 3; ++i) damaged[random() % damaged.size()] = letters[random() % 6];
    job.write(job.csv.path, damaged);
    try {
      const std::string kept{detail::LoggedRows{job.csv.path}.up_to(10)};
      REQUIRE((damaged.starts_with(kept) && kept.ends_with('\n')));
    } catch (const Error& error) {
      REQUIRE_THAT(error.what(), Contains("that CsvLog wrote"));
    }
  }
}

TEST_CASE("Only rank 0 logs") {
  struct Idle : detail::FitControl {
    detail::LogHistory nothing;

    void stop(bool /*for_good*/) override {}
    detail::LogHistory& log_history() override { return nothing; }
    std::vector<detail::NamedTensor> weights() const override { return {}; }
    std::vector<detail::NamedTensor> gradients() const override { return {}; }
    void set_weights(const std::vector<detail::NamedTensor>& /*tensors*/) override {}
  } run;
  const Job job;
  const auto call_all = [&](const auto& callback) {
    const Progress progress{.batches = 2, .rank = 1, .total_steps = 1};
    detail::ActiveCallback<std::remove_reference_t<decltype(callback)>, SGD> running{callback};
    using enum detail::Hook;
    for (const auto hook : {fit_begin, step_end, epoch_end, checkpoint, fit_end}) {
      running.call(hook, progress, run);
    }
  };
  call_all(job.board);
  call_all(job.csv);
  CHECK(job.names().empty());
}

TEST_CASE("Learning curves have a chart for each figure that was measured") {
  const support::Scratch scratch;
  const auto drawn = [&](const History& history) {
    save_curves(history, scratch / "curves.svg");
    return read_file(scratch / "curves.svg");
  };
  const Metrics both{.loss = 1, .accuracy = 0.9};
  CHECK_THAT(drawn({.train = {both}, .validation = {both}}),
             Contains(">Loss<") && Contains(">Accuracy<") && Contains(">training<") &&
                 Contains(">validation<") && Contains(">90<") && !Contains("Top-k"));
  CHECK_THAT(drawn({.train = {{.loss = 1}}}), !Contains("Accuracy") && !Contains("validation"));
  CHECK_THAT(drawn({}), Contains(">Loss<"));
}

}  // namespace logs_test
