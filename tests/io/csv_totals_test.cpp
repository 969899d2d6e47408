#include <cstddef>
#include <random>
#include <string>

#include "io/csv_helpers.hpp"

namespace csv_totals_test {

using namespace csv_helpers;
using detail::text;

std::string total_at(int line) { return text("line ", line, ": the row seems to sum up"); }

TEST_CASE("A row of totals is refused, whatever its name") {
  const CsvOptions named{.skip = "g"};
  const std::string header = "g,a,b,y\n";
  const std::string rows = "u,3,7,3\nv,7,5,7\n";
  for (const std::string name : {"Total", "All", "Gesamt", "\xE5\x90\x88\xE8\xA8\x88", "", "Q4"}) {
    check_refused(text(header, rows, name, ",10,12,10\n"), total_at(4), named);
    check_refused(text(header, name, ",10,12,10\n", rows), total_at(2), named);
  }
  check_refused("a,b,y\n3,7,3\n7,5,7\n10,12,10\n", total_at(4));
  check_refused("x,y,kind\n1,2,cat\n3,4,dog\n4,6,Summe\n", total_at(4));
  CHECK_THROWS_WITH(inputs("a,b\n3,7\n7,5\n10,12\n"), Contains(total_at(4)));
  CHECK(loaded(header + rows + "All,10,12,10\n", {.skip = "g", .check_totals = false}).size() == 3);
}

TEST_CASE("Means, subtotals and totals among the rows are refused") {
  const CsvOptions named{.skip = 0};
  const std::string above = "g,a,b,y\nA,1.25,21,N\nB,2.5,35,Y\n";
  const std::string below = "C,7.75,92,N\nD,4.01,17,Y\n";
  // The third was rounded, and the fourth has the mean of one column.
  for (const char* row :
       {"Z,15.51,165,N\n", "Z,3.878,41.25,N\n", "Z,15.5,165,N\n", "Z,15.51,41.25,N\n"}) {
    check_refused(above + below + row, total_at(6), named);
    check_refused(text(above, row, below), total_at(4), named);
  }
  check_refused(above + "Z,3.75,56,N\n" + below, total_at(4), named);
  check_refused(above + below + "Z,15.51,165,N\nLeast,1.25,17,N\n", total_at(6), named);
  check_refused("g,a,b,y\nu,1,2,0\nv,3,4,1\nZ,4,6,1\nw,1,5,0\nx,8,2,1\nZ,9,7,1\n", total_at(7),
                named);
}

TEST_CASE("Totals of small counts are refused") {
  const CsvOptions named{.skip = 0};
  check_refused("g,a,b,y\nu,1,1,1\nv,1,1,1\nw,1,1,1\nAll,3,3,3\n", total_at(5), named);
  check_refused("g,a,b,y\nr1,1,1,0\nr2,2,2,1\nAll,3,3,1\n", total_at(4), named);
  check_refused("g,a,b,y\nr1,1,2,0\nr2,3,4,1\nAll,4,6,1\nCount,2,2,2\n", total_at(4), named);
  check_refused("g,a,b,y\nu,1,2,0\nv,2,7,1\nMean,1.5,4.5,0\n", total_at(4), named);
}

TEST_CASE("A name alone does not make a row one of totals") {
  const std::string start = "id,x,y,kind\nA,1,2,N\nB,2,3,Y\nC,7,9,N\n";
  for (const char* row : {"Total,9,14,N\n", "Total,50,60,N\n", "Mean,3.00,6.00,N\n"}) {
    CHECK(loaded(start + row, {.skip = "id"}).size() == 4);
  }
  CHECK(loaded("1,2,cat\n3,4,dog\n4,6,Total\n", {.classes = {"cat", "dog", "Total"}}).size() == 3);
}

TEST_CASE("Series and truth tables have no totals") {
  CHECK(inputs<1>("x\n1\n2\n3\n").size() == 3);
  CHECK(loaded("0,0,0\n0,1,1\n1,0,1\n1,1,0\n").size() == 4);
  CHECK(loaded("10,20,a\n20,40,b\n30,60,c\n").size() == 3);
  CHECK(loaded("1,1,a\n1,1,a\n2,2,b\n").size() == 3);
  std::string even = "a,b\n";
  std::string doubling = "a,b\n";
  for (int row = 0; row < 20; ++row) {
    even += text(row / 49.0, ',', row / 7.0, '\n');
    doubling += text(1 << row, ',', 12 << row, '\n');
  }
  CHECK(inputs(even).size() == 40);
  CHECK(inputs(doubling).size() == 40);
}

TEST_CASE("Tables of small numbers have no totals by chance") {
  std::minstd_rand random{1};
  for (std::size_t trial = 0; trial < 200; ++trial) {
    const std::size_t rows = 8 + trial % 40;
    const std::size_t levels = 2 + trial % 7;
    std::string file = "name,a,b,c\n";
    for (std::size_t row = 0; row < rows; ++row) {
      file += std::string(row + 1, 'n');
      for (int column = 0; column < 3; ++column) file += text(',', random() % levels);
      file += '\n';
    }
    CAPTURE(file);
    CHECK(inputs<3>(file, {.skip = 0}).size() == 3 * rows);
  }
}

}  // namespace csv_totals_test
