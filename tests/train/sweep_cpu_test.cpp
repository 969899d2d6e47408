#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <limits>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "lamina/sweep/sweep.hpp"
#include "support/catch.hpp"
#include "support/german_locale.hpp"
#include "support/scratch.hpp"

namespace sweep_test {

using namespace lamina;
using support::read_file;

constexpr SweepOptions quiet{.progress = false};

struct Fixture {
  support::Scratch scratch;
  std::filesystem::path file = scratch / "results.csv";
  SweepGrid grid{{"hidden", {10, 3000}}, {"dropout", {0, 0.1}}};
  std::vector<std::string> ran;
  int failing = 0;

  SweepResults operator()(const SweepSettings& settings) {
    ran.push_back(settings.get<std::string>("hidden") + ' ' + settings.get<std::string>("dropout"));
    const int hidden = settings.get<int>("hidden");
    if (hidden == failing) throw std::runtime_error("too \"big\",\nby far\xFF");
    return {{"score", hidden + settings.get<double>("dropout")}};
  }

  std::vector<SweepRow> run(const SweepOptions& options = quiet) {
    ran.clear();
    return sweep(grid, file, *this, options);
  }
};

constexpr const char* header = "hidden,dropout,status,score,error\n";
constexpr const char* finished =
    "hidden,dropout,status,score,error\n"
    "10,0,done,10,\n10,0.1,done,10.1,\n3000,0,done,3000,\n3000,0.1,done,3000.1,\n";

#if defined(LAMINA_HAS_WINDOWS) || defined(LAMINA_HAS_POSIX)
TEST_CASE_METHOD(Fixture, "A file that another sweep is using is refused") {
  const auto start_another = [&](const SweepSettings& /*settings*/) -> SweepResults {
    run();
    return {};
  };
  CHECK_THAT(sweep(grid, file, start_another, quiet)[0].error, Contains("another sweep is using"));
  CHECK(scratch.names() == std::set<std::string>{"results.csv"});
}
#endif

TEST_CASE_METHOD(Fixture, "A sweep runs each experiment once, and writes them in any locale") {
  const support::GermanLocale german;
  const std::vector<SweepRow> rows = run();
  REQUIRE(ran == std::vector<std::string>{"10 0", "10 0.1", "3000 0", "3000 0.1"});
  REQUIRE(rows.size() == 4);
  REQUIRE(rows[1].settings.get<float>("dropout") == 0.1F);
  REQUIRE(rows[1].results == SweepResults{{"score", 10.1}});
  REQUIRE(read_file(file) == finished);
  REQUIRE(scratch.names() == std::set<std::string>{"results.csv"});

  REQUIRE(run()[3].results.at("score") == 3000.1);
  REQUIRE(ran.empty());
}

TEST_CASE_METHOD(Fixture, "A sweep saves after each experiment") {
  std::vector<std::string> seen;
  scratch.write("results.csv", "");
  const auto look = [&](const SweepSettings&) {
    seen.push_back(read_file(file));
    return SweepResults{};
  };
  sweep({{"name", {"a,b", "c"}}}, file, look, quiet);
  REQUIRE(seen == std::vector<std::string>{"", "name,status,error\n\"a,b\",done,\n"});
}

TEST_CASE_METHOD(Fixture, "A failed experiment is recorded, and the next sweep tries it again") {
  failing = 10;
  const std::vector<SweepRow> rows = run();
  REQUIRE((rows[0].failed && rows[0].results.empty() && !rows[2].failed));
  REQUIRE(rows[0].error == "too \"big\",\nby far?");
  REQUIRE_THAT(read_file(file), Contains("10,0,failed,,\"too \"\"big\"\",\nby far?\"\n"));
  failing = 0;
  run();
  REQUIRE(ran == std::vector<std::string>{"10 0", "10 0.1"});
  REQUIRE(read_file(file) == finished);
}

TEST_CASE_METHOD(Fixture, "A sweep keeps the rows and results of earlier grids") {
  scratch.write("results.csv", "dropout,hidden,status,old,error\n0.5,10,done,7,\n0,10,done,8,\n");
  grid[0].values = {10};
  const std::vector<SweepRow> rows = run();
  REQUIRE(ran == std::vector<std::string>{"10 0.1"});
  REQUIRE(rows.size() == 2);
  REQUIRE(read_file(file) ==
          "hidden,dropout,status,old,score,error\n"
          "10,0,done,8,,\n10,0.1,done,,10.1,\n10,0.5,done,7,,\n");
}

TEST_CASE_METHOD(Fixture, "A sweep's settings and results survive the file exactly") {
  using Limits = std::numeric_limits<double>;
  const std::vector<double> reals{0.1 * 3,       0.3, -1e-300,           Limits::denorm_min(),
                                  Limits::max(), 1e6, Limits::infinity()};
  constexpr std::uint64_t seed = ~std::uint64_t{0};
  grid = {{"seed", {seed}}, {"text", {"", " ", "1", "1.0"}}, {"x", {reals.begin(), reals.end()}}};
  int calls = 0;
  const auto echo = [&](const SweepSettings& settings) -> SweepResults {
    ++calls;
    return {{"y", settings.get<double>("x")}, {"z", Limits::quiet_NaN()}};
  };
  sweep(grid, file, echo, quiet);
  const std::vector<SweepRow> rows = sweep(grid, file, echo, quiet);
  REQUIRE(calls == 28);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    REQUIRE(rows[i].results.at("y") == reals[i % reals.size()]);
    REQUIRE(std::isnan(rows[i].results.at("z")));
  }
  const SweepSettings& settings = rows[5].settings;
  REQUIRE(settings.get<std::uint64_t>("seed") == seed);
  REQUIRE(settings.get<int>("x") == 1'000'000);
  REQUIRE_THROWS_WITH(settings.get<std::int16_t>("x"), Contains("x is 1e+06, which does not fit"));
  REQUIRE_THROWS_WITH(rows[1].settings.get<int>("x"), Contains("x is 0.3, which does not fit"));
  REQUIRE_THROWS_WITH(settings.get<int>("y"), Contains("no axis \"y\", only seed, text, x"));

  grid[0].values = {seed - 1};  // the same as a double
  sweep(grid, file, echo, quiet);
  REQUIRE(calls == 56);
}

TEST_CASE_METHOD(Fixture, "A sweep resumes from what a spreadsheet saved") {
  grid[1].values = {0.1, 1.0 / 3};
  scratch.write("results.csv",
                "\xEF\xBB\xBF\"hidden\", dropout,status,score,error,\r\n"
                "3.00E+03,0.10,\"done\",\"1.50\",,\r\n,,,,,\r\n"
                "10.0, 0.333333333333333, done ,2,,\r\n\r\n");
  const std::vector<SweepRow> rows = run();
  REQUIRE(ran == std::vector<std::string>{"10 0.1", "3000 0.3333333333333333"});
  REQUIRE(rows[1].settings.get<double>("dropout") == 1.0 / 3);
  REQUIRE(rows[2].results.at("score") == 1.5);
}

TEST_CASE_METHOD(Fixture, "A sweep leaves alone a file that it cannot understand") {
  const std::string top = header;
  const std::vector<std::pair<std::string, std::string>> files{
      {"Dear diary\n", "line 1: it is not a sweep's header"},
      {"hidden,dropout,status,score,error,notes\n", "not a sweep's header"},
      {"hidden,status,dropout,error\n", R"(are "hidden", but this sweep's are "hidden, dropout")"},
      {"hidden,lr,status,error\n", R"(its axes are "hidden, lr")"},
      {"hidden,dropout,lr,status,error\n", R"(its axes are "hidden, dropout, lr")"},
      {"hidden,dropout,status,a,a,error\n", R"(two columns are named "a")"},
      {"hidden,dropout,status,,error\n", "column 4 has no name"},
      {"hidden;dropout;status;error\n10;0,1;done;\n", "not separated by commas"},
      {top + "10,\"0,1\",done,1,\n", R"(line 2: "dropout" is "0,1", not a number)"},
      {top + "10,0,done,91%,\n", R"("score" is "91%")"},
      {top + "10,0,done,0.9", "it has 4 cells, but the header has 5"},
      {top + "10,0,ok,1,\n", R"(the status is "ok")"},
      {top + "10,0,failed,,caf\xE9\n", "not in UTF-8"},
      {top + "10,0,done,1,\n10,0.0,done,2,\n", "line 3: it has the same settings as line 2"}};
  for (const auto& [contents, cause] : files) {
    scratch.write("results.csv", contents);
    REQUIRE_THROWS_WITH(run(), Contains(file.string()) && Contains(cause));
    REQUIRE((ran.empty() && read_file(file) == contents));
  }
}

TEST_CASE_METHOD(Fixture, "A sweep refuses a bad grid or path before it runs anything") {
  const std::vector<int> many = [] {
    std::vector<int> numbers;
    while (numbers.size() < 1001) numbers.push_back(static_cast<int>(numbers.size()));
    return numbers;
  }();
  const std::vector<std::pair<SweepGrid, std::string>> grids{
      {SweepGrid{}, "at least one axis"},
      {{{"a", {}}}, "has no values"},
      {{{"a", {1, 1.0}}}, R"(has "1" twice)"},
      {{{"a", {1, "x"}}}, "mixes numbers and text"},
      {{{"a", {"\xFF"}}}, "not UTF-8"},
      {{{"a", {1}}, {"a", {2}}}, R"(cannot be named "a")"},
      {{{"status", {1}}}, R"(cannot be named "status")"},
      {{{"a ", {1}}}, "no space at its ends"},
      {{{"a", {many.begin(), many.end()}}, {"b", {many.begin(), many.end()}}}, "at most 1000000"}};
  for (const auto& [bad, cause] : grids) {
    REQUIRE_THROWS_WITH(sweep(bad, file, *this), Contains(cause));
  }
  REQUIRE_THROWS_WITH(sweep(grid, scratch / "no" / "", *this), Contains("no file name"));
  REQUIRE_THROWS_WITH(sweep(grid, scratch.path(), *this), Contains("it is a folder"));
  REQUIRE((ran.empty() && scratch.names().empty()));
}

TEST_CASE_METHOD(Fixture, "An experiment fails if a result is misnamed, or whatever it throws") {
  const auto misname = [](const SweepSettings& settings) -> SweepResults {
    if (settings.get<std::string>("name") == "none") throw 1;
    return {{settings.get<std::string>("name"), 1}};
  };
  const auto rows = sweep({{"name", {"name", "error", "", "none", "good"}}}, file, misname, quiet);
  for (std::size_t i = 0; i < 3; ++i) REQUIRE_THAT(rows[i].error, Contains("cannot be named"));
  REQUIRE((rows[3].failed && !rows[4].failed));
}

TEST_CASE_METHOD(Fixture, "A sweep shows a line for each experiment, unless it is told not to") {
  scratch.write("results.csv", std::string{header} + "10,0,done,1,\n7,0,done,1,\n");
  failing = 3000;
  const std::ostringstream shown;
  std::streambuf* usual = std::cerr.rdbuf(shown.rdbuf());
  run({});
  const std::string first = shown.str();
  run();
  std::cerr.rdbuf(usual);
  REQUIRE_THAT(first, Contains("sweep: 3 of 4 experiments to run; rows kept from other grids: 1\n"
                               "sweep 2/4  hidden=10 dropout=0.1  score 10.1000  ") &&
                          Contains("sweep 4/4  hidden=3000 dropout=0.1  failed: \"too"));
  REQUIRE(shown.str() == first);
}

}  // namespace sweep_test
