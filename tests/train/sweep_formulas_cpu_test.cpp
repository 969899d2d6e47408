#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "lamina/sweep/sweep.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace sweep_formulas_test {

using namespace lamina;

struct Fixture {
  support::Scratch scratch;
  std::vector<std::string> ran;

  std::vector<SweepRow> run(const SweepGrid& grid) {
    ran.clear();
    const auto experiment = [&](const SweepSettings& settings) -> SweepResults {
      ran.push_back(settings.get<std::string>("+code"));
      if (ran.back() == "bad") throw std::runtime_error("=HYPERLINK(1)");
      return {{"@SUM(A1)", -2}};
    };
    return sweep(grid, scratch / "results.csv", experiment, {.progress = false});
  }

  std::string contents() const { return support::read_file(scratch / "results.csv"); }
};

TEST_CASE_METHOD(Fixture, "A sweep writes no formula, and reads its text back") {
  const std::vector<const char*> codes{"=1+1", "'=1+1", "-O2", " @a", "'plain'", "bad"};
  const SweepGrid grid{{"+code", {codes.begin(), codes.end()}}, {"shift", {-0.5}}};
  const std::string expected =
      "'+code,shift,status,'@SUM(A1),error\n"
      "'=1+1,-0.5,done,-2,\n"
      "''=1+1,-0.5,done,-2,\n"
      "'-O2,-0.5,done,-2,\n"
      "' @a,-0.5,done,-2,\n"
      "'plain',-0.5,done,-2,\n"
      "bad,-0.5,failed,,'=HYPERLINK(1)\n";
  run(grid);
  CHECK(contents() == expected);

  const std::vector<SweepRow> rows = run(grid);
  CHECK(ran == std::vector<std::string>{"bad"});
  for (std::size_t i = 0; i < codes.size(); ++i) {
    CHECK(rows[i].settings.get<std::string>("+code") == codes[i]);
  }
  CHECK(rows[0].results == SweepResults{{"@SUM(A1)", -2}});
  CHECK(rows.back().error == "=HYPERLINK(1)");

  // Rows that have left the grid keep their spelling.
  run({{"+code", {"bad"}}, {"shift", {-0.5}}});
  CHECK_THAT(contents(), Contains("\n'=1+1,-0.5,done,-2,\n''=1+1,-0.5,done,-2,\n"));
}

TEST_CASE_METHOD(Fixture, "A sweep reads a file whose text has no added apostrophes") {
  scratch.write("results.csv",
                "+code,status,@SUM(A1),error\n=1+1,done,1,\n'-q',done,2,\n@x,done,3,\n");
  const std::vector<SweepRow> rows = run({{"+code", {"=1+1", "'-q'", "new"}}});
  CHECK(ran == std::vector<std::string>{"new"});
  CHECK(rows[1].results == SweepResults{{"@SUM(A1)", 2}});
  CHECK(contents() ==
        "'+code,status,'@SUM(A1),error\n'=1+1,done,1,\n''-q',done,2,\nnew,done,-2,\n'@x,done,3,\n");
}

}  // namespace sweep_formulas_test
