#include <string>
#include <vector>

#include "io/csv_helpers.hpp"

namespace csv_inputs_test {

using namespace csv_helpers;

std::string labelled_error(const std::string& bytes, const CsvOptions& options = {}) {
  const Scratch scratch;
  return error_of([&] { load_csv<Shape<2>>(scratch.write("table.csv", bytes), options); });
}

TEST_CASE("a table with no labels gives a batch") {
  const Values expected{1, 2, 3, 4.5};
  CHECK(inputs("1,2\n3,4.5\n") == expected);
  CHECK(inputs("a,b\n1,2\n3,4.5\n") == expected);
  CHECK(inputs("Title\na;b\n1;2\n3;4,5\n") == expected);
  CHECK(inputs("a,b,id\n1,2,x\n3,4.5,y\n", {.skip = "id"}) == expected);
  CHECK(inputs("1,2,7\n3,4.5,8\n", {.skip = -1}) == expected);
  CHECK(inputs("b,class,a\n2,,1\n4.5,cat,3\n", {.inputs = {"a", "b"}}) == expected);
  CHECK(inputs("7,8\n1,2\n3,4.5\n", {.header = true}) == expected);
  CHECK(inputs("a,b\n1,2\n") == Values{1, 2});

  const Scratch scratch;
  const auto path = scratch.write("one.csv", "x\n0.1\n1e300\n");
  CHECK(values_of(load_csv_inputs<Of<double, Shape<1>>>(path)) == std::vector{0.1, 1e300});
}

TEST_CASE("a table with no labels is checked like any other") {
  CHECK_THROWS_WITH(inputs("a,b\n1,2\n3,NA\n"), Contains("table.csv, line 3, column 2"));
  CHECK_THROWS_WITH(inputs("a,b\n1,1e300\n"), Contains("too large"));
  CHECK_THROWS_WITH(inputs("a,b\n1,x\n"), Contains("If the column is text, skip it"));
  CHECK_THROWS_WITH(inputs("a\n1\n"), Contains("the input needs 2 columns, but no row"));
  CHECK_THROWS_WITH(inputs("a,b,c\n1,2,3\n"), Contains("there are 3") && !Contains("label"));
  CHECK_THROWS_WITH(inputs("id,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", {.skip = "id"}),
                    Contains("sum up"));
}

TEST_CASE("load_csv_inputs refuses a label and classes") {
  for (const CsvOptions& options :
       {CsvOptions{.label = "c"}, CsvOptions{.label = -1}, CsvOptions{.classes = {"x"}}}) {
    CHECK_THROWS_WITH(inputs("a,b,c\n1,2,x\n", options),
                      Contains("table.csv") && Contains("with skip"));
  }
}

TEST_CASE("load_csv says when it took the last column as the label") {
  const auto hint = Contains(
      "The last column was taken as the label: set label to choose another, or if the file has "
      "none, use load_csv_inputs");
  const std::string with_id = "id,a,b\n7,1,2\n";
  CHECK_THAT(labelled_error("a,b\n1,2\n"), hint);
  CHECK_THAT(labelled_error("a,b\n1,2\n", {.inputs = {"a", "b"}}), hint);
  CHECK_THAT(labelled_error(with_id, {.skip = "id"}), Contains("there are 1") && hint);
  CHECK_THAT(labelled_error(with_id, {.inputs = {"a", "b"}}), Contains("twice") && hint);

  CHECK_THAT(labelled_error(with_id, {.label = -1, .skip = "id"}), Contains("are 1") && !hint);
  CHECK_THAT(labelled_error(with_id, {.inputs = {"a", "a"}}), Contains("twice") && !hint);
}

}  // namespace csv_inputs_test
