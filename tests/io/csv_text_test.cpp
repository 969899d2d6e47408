#include "lamina/io/csv/csv_text.hpp"

#include <string>
#include <string_view>
#include <vector>

#include "lamina/sweep/sweep_cells.hpp"
#include "support/catch.hpp"

namespace csv_text_test {

using namespace lamina::detail;
using Records = std::vector<std::vector<std::string>>;

Records split(std::string_view contents, char separator = ',') {
  CsvReader reader{contents, "a.csv", separator};
  Records records;
  for (std::vector<std::string> cells; reader.next(cells);) records.push_back(cells);
  return records;
}

TEST_CASE("A CSV cell is quoted only if it needs to be, and is read back") {
  const Records records{{"a", "", "b c"}, {"1,2", "say \"hi\"", "\""}, {""}, {"x\r\ny", " z", ""}};
  std::string contents;
  for (const auto& cells : records) append_csv(contents, cells);
  REQUIRE(contents == "a,,b c\n\"1,2\",\"say \"\"hi\"\"\",\"\"\"\"\n\"\"\n\"x\r\ny\",\" z\",\n");
  REQUIRE(split(contents) == records);
}

TEST_CASE("CSV may have any line ends, and spaces around quotes") {
  REQUIRE(split("\"a\",b\r\n1, \"2,\" \r3,4\"\n\n5,") ==
          Records{{"a", "b"}, {"1", "2,"}, {"3", "4\""}, {""}, {"5", ""}});
  REQUIRE(split("1,5\t\t\"a\tb\"\n", '\t') == Records{{"1,5", "", "a\tb"}});
  REQUIRE(split("  1 \t\"a b\"  2 \n3\t4", ' ') == Records{{"1", "a b", "2"}, {"3", "4"}});
  REQUIRE(split("").empty());
}

TEST_CASE("Broken CSV is an error that names the line") {
  REQUIRE_THROWS_WITH(split("\"a\r\nb\"\r\n\"c\n"), "a.csv, line 3: a quote is never closed");
  REQUIRE_THROWS_WITH(split("a\n\"b\"c\n"), Contains("line 2: a closing quote"));
}

TEST_CASE("A CSV cell is a number only if all of it is") {
  double real = 0;
  REQUIRE((parse_cell(" +1.50E+3\t", real) && real == 1500));
  for (const char* cell : {"", " ", "1,5", "1 000", "5%", "+-1", "0x10", "1e999"}) {
    REQUIRE_FALSE(parse_cell(cell, real));
  }
}

}  // namespace csv_text_test
