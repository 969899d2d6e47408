// Runs that share the paths of their logs.
#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "io/event_reader.hpp"
#include "train/logged_run.hpp"

namespace shared_logs_test {

using namespace logged_run;
using support::read_file;
using support::Scratch;
using Path = std::filesystem::path;

// What TensorBoard shows of one folder: each point's tag, step and value.
std::vector<std::string> shown(const Path& folder) {
  std::vector<std::string> all;
  for (const auto& [tag, points] : event_reader::points_in(folder)) {
    for (const auto& point : points)
      all.push_back(tag + std::to_string(point.step) + point.content);
  }
  return all;
}

using Logs = std::pair<std::string, std::vector<std::string>>;

// With a number, those that were moved aside.
Logs logs_in(const Path& folder, const std::string& number = "") {
  if (number.empty()) return {read_file(folder / "log.csv"), shown(folder / "logs")};
  return {read_file(folder / ("log." + number + ".csv")),
          shown(folder / "logs" / ("run." + number))};
}

Logs unbroken(Run run) {
  const Scratch scratch;
  run.folder = scratch.path();
  run();
  return logs_in(scratch.path());
}

bool nothing_was_moved(const Path& folder) {
  return !std::filesystem::exists(folder / "log.1.csv") &&
         !std::filesystem::exists(folder / "logs/run.1");
}

void copy_old_run(const Scratch& scratch) {
  std::filesystem::copy(Path{LAMINA_FIXTURES} / "checkpoint_1_logs", scratch.path(),
                        std::filesystem::copy_options::recursive);
}

TEST_CASE("A run that resumes moves another run's logs aside, and goes on with its own") {
  const Scratch scratch;
  const Run first{.folder = scratch.path(), .checkpoints = "a"};
  // With the same seed, the two runs log the same numbers.
  const Run second{
      .folder = scratch.path(), .checkpoints = "b", .seed = GENERATE(0, 1), .epochs = 6};
  REQUIRE_THROWS_WITH(first(GENERATE(5, 13)), "broken");
  const Logs of_first = logs_in(scratch.path());
  REQUIRE_THROWS_WITH(second(27), "broken");
  const Logs of_second = logs_in(scratch.path());

  first();
  CHECK(logs_in(scratch.path()) == unbroken(first));
  CHECK(logs_in(scratch.path(), "1") == of_first);
  CHECK(logs_in(scratch.path(), "2") == of_second);

  second();
  CHECK(logs_in(scratch.path()) == unbroken(second));
  CHECK(logs_in(scratch.path(), "3") == unbroken(first));
}

TEST_CASE("A run whose own logs are gone starts new ones after its checkpoint") {
  const Scratch scratch;
  const Run first{.folder = scratch.path(), .checkpoints = "a"};
  REQUIRE_THROWS_WITH(first(13), "broken");
  Run{.folder = scratch.path(), .checkpoints = "b", .seed = 1}();
  const Logs of_second = logs_in(scratch.path());
  std::filesystem::remove(scratch / "log.1.csv");
  std::filesystem::remove_all(scratch / "logs/run.1");

  first();
  CHECK(logs_in(scratch.path(), "1") == of_second);
  const std::string whole = unbroken(first).first;
  CHECK(read_file(scratch / "log.csv") ==
        whole.substr(0, whole.find('\n')) + whole.substr(whole.find("\n13,")));
  CHECK(event_reader::points_in(scratch / "logs")["batch/loss"].at(0).step == 13);
}

TEST_CASE("A run from a copy of the checkpoints does not cut the original's logs") {
  const Scratch scratch;
  const Run original{.folder = scratch.path(), .checkpoints = "a", .epochs = 6};
  const Run copy{.folder = scratch.path(), .checkpoints = "b"};
  REQUIRE_THROWS_WITH(original(13), "broken");
  std::filesystem::copy(scratch / "a", scratch / "b");
  original();
  copy();
  CHECK(logs_in(scratch.path()) == unbroken(copy));
  CHECK(logs_in(scratch.path(), "1") == unbroken(original));
}

TEST_CASE("Runs that use one folder of checkpoints in turn keep their logs apart") {
  const Scratch scratch;
  const Run first{.folder = scratch.path()};
  const Run second{.folder = scratch.path(), .seed = 1};
  REQUIRE_THROWS_WITH(first(13), "broken");
  std::filesystem::rename(scratch / "run", scratch / "kept");
  second();
  std::filesystem::remove_all(scratch / "run");
  std::filesystem::rename(scratch / "kept", scratch / "run");
  first();
  CHECK(logs_in(scratch.path()) == unbroken(first));
  CHECK(logs_in(scratch.path(), "2") == unbroken(second));
}

TEST_CASE("A run that is moved together with its logs continues them") {
  const Scratch scratch;
  REQUIRE_THROWS_WITH(Run{.folder = scratch / "here"}(13), "broken");
  std::filesystem::rename(scratch / "here", scratch / "there");
  Run{.folder = scratch / "there", .checkpoints = "./run/"}();
  CHECK(logs_in(scratch / "there") == unbroken({}));
  CHECK(nothing_was_moved(scratch / "there"));
}

TEST_CASE("A call of fit that resumes brings back the logs that an earlier call displaced") {
  const auto program = [](const Path& folder, Index broken_at) {
    Tiny model;
    Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
    for (int call = 0; call < 2; ++call) {
      trainer.fit(samples(10), {.batch_size = 5}, CsvLog{folder / "log.csv"},
                  TensorBoard{folder / "logs"});
    }
    Run{.folder = folder}.fit(trainer, broken_at);
  };
  const Scratch whole;
  program(whole.path(), -1);
  CHECK(nothing_was_moved(whole.path()));
  CHECK(event_reader::files_in(whole / "logs").size() == 2);  // The first two calls share one.
  const Scratch scratch;
  REQUIRE_THROWS_WITH(program(scratch.path(), 17), "broken");
  program(scratch.path(), -1);
  CHECK(logs_in(scratch.path()) == logs_in(whole.path()));
}

TEST_CASE("A checkpoint of version 1 continues its own logs") {
  const Scratch scratch;
  copy_old_run(scratch);
  const std::string before = read_file(scratch / "log.csv");
  CHECK(Run{.folder = scratch.path()}().validation.size() == 4);
  const std::string after = read_file(scratch / "log.csv");
  CHECK(after.starts_with(before.substr(0, before.find("\n13,") + 4)));
  CHECK(std::count(after.begin(), after.end(), '\n') == 21);
  CHECK(event_reader::points_in(scratch / "logs")["batch/loss"].size() == 20);
  CHECK(nothing_was_moved(scratch.path()));
}

TEST_CASE("A checkpoint of version 1 moves aside another run's logs, even if they have no tag") {
  const Scratch scratch;
  copy_old_run(scratch);
  Run{.folder = scratch.path(), .checkpoints = "b", .seed = 1}();
  const Logs other = logs_in(scratch.path());
  std::filesystem::remove(scratch / "log.1.csv");
  std::filesystem::remove_all(scratch / "logs/run.1");
  std::filesystem::remove(scratch / ".log.csv.lamina-run");
  std::filesystem::rename(*event_reader::files_in(scratch / "logs").rbegin(),
                          scratch / "logs/events.out.tfevents.1800000000.host.1.0");
  Run{.folder = scratch.path()}();
  CHECK(logs_in(scratch.path(), "1") == other);
}

}  // namespace shared_logs_test
