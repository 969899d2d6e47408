#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "lamina/sweep/mpi.hpp"
#include "mpi/world.hpp"
#include "support/scratch.hpp"

namespace mpi_sweep_test {

using namespace lamina;
using support::world;

constexpr SweepOptions quiet{.progress = false};

// Rank 0's folder, which all ranks see, since they are on one host.
struct Shared {
  Shared() {
    std::string name = scratch.path().string();
    detail::mpi::channel_of(world()).broadcast(name);
    folder = name;
    file = folder / "results.csv";
  }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { world().barrier(); }

  support::Scratch scratch;
  std::filesystem::path folder;
  std::filesystem::path file;
};

int total(int mine) {
  MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return mine;
}

// The limit only turns a hang into a failure.
void wait_until(const auto& holds) {
  for (int tries = 0; !holds(); ++tries) {
    if (tries == 30'000) throw std::runtime_error("it never happened");
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

TEST_CASE_METHOD(Shared, "Ranks share a sweep, all get its rows, and it resumes", "[any]") {
  const SweepGrid grid{{"a", {1, 2, 3}}, {"b", {"x", "y,\"z\""}}};
  const std::string message(100'000, 'e');
  int calls = 0;
  bool mended = false;
  const auto experiment = [&](const SweepSettings& settings) -> SweepResults {
    ++calls;
    if (settings.get<int>("a") == 1 && !mended) throw std::runtime_error(message);
    return {{"third", settings.get<double>("a") / 3}};
  };
  // Only rank 0 may touch its path, or show anything.
  const auto mine = world().rank() == 0 ? file : scratch / "unused.csv";
  const std::ostringstream shown;
  std::streambuf* usual = std::cerr.rdbuf(shown.rdbuf());
  std::vector<SweepRow> rows = sweep(world(), grid, mine, experiment);
  std::cerr.rdbuf(usual);
  CHECK(std::ranges::count(shown.str(), '\n') == (world().rank() == 0 ? 7 : 0));
  CHECK(scratch.names().size() == (world().rank() == 0 ? 1 : 0));
  CHECK(calls > 0);
  CHECK(total(calls) == 6);
  CHECK((rows.at(0).error == message && rows.at(1).error == message && rows.at(1).failed));
  CHECK(rows.at(3).settings.get<std::string>("b") == "y,\"z\"");
  CHECK(rows.at(3).results.at("third") == 2.0 / 3);

  mended = true;
  for (int again = 0; again < 2; ++again) {
    rows = sweep(world(), grid, mine, experiment, quiet);
    CHECK(total(calls) == 8);
    CHECK(rows.at(1).results.at("third") == 1.0 / 3);
  }
  sweep(grid, scratch / "serial.csv", experiment, quiet);
  CHECK(support::read_file(file) == support::read_file(scratch / "serial.csv"));
}

// One rank's first experiment ends only when all the others are in the file. Any fixed sharing
// would give it a second, and if rank 0 did not hand out work during its own, nothing would end.
TEST_CASE_METHOD(Shared, "A sweep's next experiment goes to whichever rank is free", "[2][3]") {
  for (int slow = 0; slow < world().size(); ++slow) {
    const auto path = folder / std::to_string(slow);
    const auto experiment = [&](const SweepSettings&) -> SweepResults {
      if (world().rank() == slow) {
        wait_until([&] {
          std::ostringstream contents;
          contents << std::ifstream{path}.rdbuf();
          return std::ranges::count(contents.str(), '\n') >= 8;
        });
      }
      return {{"rank", world().rank()}};
    };
    int on_slow = 0;
    for (const SweepRow& row :
         sweep(world(), {{"n", {0, 1, 2, 3, 4, 5, 6, 7}}}, path, experiment, quiet)) {
      CHECK(row.error.empty());
      if (!row.failed && row.results.at("rank") == slow) ++on_slow;
    }
    CHECK(on_slow == 1);
  }
}

TEST_CASE_METHOD(Shared, "Trouble with a sweep's file ends it on all ranks", "[any]") {
  const SweepGrid grid{{"n", {0, 1, 2, 3, 4, 5, 6, 7}}};
  int calls = 0;
  const auto block = [&](const SweepSettings&) {
    ++calls;
    std::filesystem::create_directory(file);
    return SweepResults{};
  };
  scratch.write("other.csv", "x,y\n");
  CHECK_THROWS_WITH(sweep(world(), grid, folder / "other.csv", block, quiet),
                    Contains("not a sweep's header"));
  CHECK(total(calls) == 0);
  CHECK_THROWS_WITH(sweep(world(), grid, file, block, quiet),
                    Contains("results.csv: cannot write it: it is a folder"));
  CHECK(calls == 1);
  CHECK(sweep(world(), grid, folder / "good.csv", block, quiet).size() == 8);
}

TEST_CASE_METHOD(Shared, "Ranks with different grids are refused", "[2][3]") {
  const auto nothing = [](const SweepSettings&) { return SweepResults{}; };
  // Rank 1's grid is also invalid.
  const SweepGrid grid{{"a", {1}}, {"b", {1, world().rank() == 1 ? 1 : 2}}};
  CHECK_THROWS_WITH(sweep(world(), grid, file, nothing, quiet),
                    Contains("rank 0 has the axis b = 1,2, but rank 1 has the axis b = 1,1"));
  CHECK_FALSE(std::filesystem::exists(file));
}

}  // namespace mpi_sweep_test
