// A folder of checkpoints from a later release, one that is locked, and one of a long run.
#include <chrono>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "lamina/sweep/sweep.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "train/logged_run.hpp"

namespace checkpoint_folder_test {

using namespace logged_run;
using support::read_file;
using support::Scratch;
using Path = std::filesystem::path;

std::map<Path, std::string> contents_of(const Path& folder) {
  std::map<Path, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{folder}) {
    if (entry.is_regular_file()) files[entry.path()] = read_file(entry.path());
  }
  return files;
}

TEST_CASE(
    "Any checkpoint from a later release is an error with both versions, and nothing changes") {
  const Scratch scratch;
  const Run run{.folder = scratch.path(), .keep = 3};
  REQUIRE_THROWS_WITH(run(13), "broken");
  scratch.write("run/.step-000000016.safetensors.0.tmp", "from a killed save");
  const std::string key = GENERATE("lamina_format", "lamina_checkpoint");
  const std::string name = GENERATE("step-000000012", "step-000000008", "best");
  const Path file = scratch / "run" / (name + ".safetensors");
  std::string bytes = read_file(file);
  char& version = bytes[bytes.find(key) + key.size() + 3];
  const std::string known{version};
  version = '9';
  scratch.write(file, bytes + "a new part");

  const auto before = contents_of(scratch.path());
  CHECK_THROWS_WITH(
      run(), Contains(name) && Contains(" 9, but this Lamina reads only up to version " + known));
  CHECK(contents_of(scratch.path()) == before);
}

#if defined(LAMINA_HAS_WINDOWS) || defined(LAMINA_HAS_POSIX)
// Holds a lock for a moment after this returns, as a killed process does while the disk is busy.
std::future<void> hold_briefly(const Path& claimed) {
  std::promise<bool> promise;
  std::future<bool> taken = promise.get_future();
  auto holder = std::async(std::launch::async, [claimed, told = std::move(promise)]() mutable {
    detail::FileLock lock;
    told.set_value(lock.take(claimed));
    std::this_thread::sleep_for(std::chrono::milliseconds{300});
  });
  REQUIRE(taken.get());
  return holder;
}

TEST_CASE("A run and a sweep wait for a lock that is about to be freed") {
  const Scratch scratch;
  std::filesystem::create_directory(scratch / "run");
  auto holder = hold_briefly(scratch / "run/checkpoints");
  CHECK(Run{.folder = scratch.path()}().train.size() == 4);

  holder = hold_briefly(scratch / "results.csv");
  const auto experiment = [](const SweepSettings& /*settings*/) {
    return SweepResults{{"score", 1}};
  };
  CHECK(
      sweep({{"size", {1, 2}}}, scratch / "results.csv", experiment, {.progress = false}).size() ==
      2);
  holder.get();
}
#endif

// Each epoch is one step. It saves no best epoch and writes no logs, so that it seldom waits for
// the disk.
History train(const Run& run, Index broken_at = -1) {
  Tiny model;
  const auto crash = [&](const Progress& progress) {
    if (progress.step == broken_at) throw std::runtime_error("broken");
  };
  const Checkpoint checkpoint{.directory = run.folder,
                              .every_steps = run.every_steps,
                              .keep = run.keep,
                              .keep_best = false};
  return Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(
      run.train, {.epochs = run.epochs}, checkpoint, Validation{run.validation}, OnStepEnd{crash});
}

std::vector<double> figures(const History& history, std::size_t first = 0) {
  std::vector<double> all;
  for (std::size_t i = first; i < history.train.size(); ++i) {
    all.insert(all.end(), {history.train[i].loss, history.train[i].accuracy,
                           history.validation.at(i).loss, history.validation.at(i).accuracy});
  }
  return all;
}

TEST_CASE("Ten times the epochs write about ten times the bytes") {
  const auto bytes_of = [](Index epochs) {
    const Scratch scratch;
    train({.folder = scratch.path(), .epochs = epochs, .every_steps = 20, .keep = epochs});
    std::size_t bytes = 0;
    for (const auto& [path, content] : contents_of(scratch.path())) bytes += content.size();
    return bytes;
  };
  CHECK(bytes_of(2000) < 13 * bytes_of(200));
}

#if defined(__linux__)
TEST_CASE("Keeping ten times the checkpoints takes no more than ten times the reads") {
  const auto reads_so_far = [] {
    std::ifstream file{"/proc/self/io"};
    std::string word;
    Index count = 0;
    while (file >> word >> count && word != "syscr:") continue;
    return count;
  };
  const auto reads_of = [&](Index keep) {
    const Scratch scratch;
    const Index before = reads_so_far();
    train({.folder = scratch.path(), .epochs = 2 * keep, .every_steps = 1, .keep = keep});
    return reads_so_far() - before;
  };
  const Index few = reads_of(5);
  CHECK(reads_of(50) <= 10 * few);
}
#endif

TEST_CASE("A long run resumes with its whole history, wherever it is killed") {
  const Scratch scratch;
  const History expected = train({.folder = scratch / "whole", .epochs = 700, .every_steps = 100});
  const Run run{.folder = scratch / "run", .epochs = 700, .every_steps = 100, .keep = 2};
  // The rows of 299 epochs are filed at step 300, and those of 300 more at step 600.
  REQUIRE_THROWS_WITH(train(run, GENERATE(301, 601)), "broken");
  const Path history = run.folder / "history.bin";
  SECTION("after a save") {}
  SECTION("while it adds to the history's file") {
    scratch.write(history, read_file(history) + "torn");
  }
  SECTION("between that and the checkpoint") {
    std::filesystem::remove(contents_of(run.folder).rbegin()->first);
  }
  CHECK(figures(train(run)) == figures(expected));
  CHECK(read_file(history).starts_with(read_file(scratch / "whole/history.bin")));
  const char* last = "step-000000700.safetensors";
  CHECK(read_file(run.folder / last) == read_file(scratch / "whole" / last));

  // The last checkpoint needs no other file.
  std::filesystem::remove(history);
  CHECK(figures(train(run)) == figures(expected));
}

TEST_CASE("Damage to the history's file loses only the figures that are in it") {
  const Scratch scratch;
  const History expected = train({.folder = scratch / "whole", .epochs = 400, .every_steps = 100});
  const Run run{.folder = scratch / "run", .epochs = 400, .every_steps = 100};
  REQUIRE_THROWS_WITH(train(run, 301), "broken");
  std::string bytes = read_file(run.folder / "history.bin");
  bytes[0] ^= 1;
  scratch.write(run.folder / "history.bin", bytes);
  const History found = train(run);
  CHECK(std::isnan(found.train.at(298).loss));
  CHECK(figures(found, 299) == figures(expected, 299));
  CHECK(read_file(run.folder / "history.1.bin") == bytes);
}

}  // namespace checkpoint_folder_test
