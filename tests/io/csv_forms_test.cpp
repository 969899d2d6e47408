// Tables as NumPy, pandas, R and spreadsheets write them.
#include <string>

#include "io/csv_helpers.hpp"

namespace csv_forms_test {

using namespace csv_helpers;

void check_table(const std::string& bytes, const Names& columns, const CsvOptions& options = {}) {
  CAPTURE(bytes);
  const auto data = loaded(bytes, options);
  CHECK(values_of(data.inputs()) == Values{1.5, 20, 3, 40});
  CHECK(values_of(data.targets()) == Classes{0, 1});
  CHECK(data.columns() == columns);
}

TEST_CASE("A row to predict from is not dropped when its values are missing") {
  const auto missing = Contains("\" is a missing value");
  for (const std::string cell : {"#N/A", "\"\"", "\" \"", "#DIV/0!", "#NV", "#N/B", "####"}) {
    CAPTURE(cell);
    CHECK_THROWS_WITH(inputs<1>("x\n1\n" + cell + "\n3\n"),
                      Contains("line 3, column 1") && missing);
  }
  CHECK_THROWS_WITH(inputs("a,b\n1,2\n,\n3,4\n"), Contains("line 3, column 1") && missing);
  CHECK_THROWS_WITH(inputs("a\tb\n1\t2\n\t\n3\t4\n"), missing);
  CHECK_THROWS_WITH(inputs("a,b\n,\n3,4\n"), missing);
  CHECK_THROWS_WITH(inputs<1>("#N/A\n3\n"), missing);
  CHECK_THROWS_WITH(inputs("a,b\n1,2\n#N/A\n3,4\n"), Contains("line 3, column 2"));

  CHECK(inputs<1>("####\nx\n1\n\n  \n# note\n#end\n3\n\"\"\n") == Values{1, 3});
  CHECK(inputs(",\na,b\n1,2\n\n####\n3,4\n,\n,\n") == Values{1, 2, 3, 4});
}

TEST_CASE("Spaces may part the cells of a table") {
  CHECK(inputs("100 200\n300 400\n") == Values{100, 200, 300, 400});
  CHECK(inputs("1.234 5.678\n") == Values{1.234F, 5.678F});
  check_table("1.5e+00 2.0e+01 0.0e+00\n3.0e+00 4.0e+01 1.0e+00\n", {});
  check_table("  a    b  y\n1.5   20  0 \n# run 2 of 3\n  3   40  1\n", {"a", "b"});
  CHECK_THROWS_WITH(inputs<1>("100 200\n300 400\n"), Contains("but there are 2"));
  check_refused("a b y\n1 2 0\n3  1\n", "line 3, column 3 (\"y\"): the row ends early");

  // A space is a separator only where no other is.
  CHECK(inputs<1>("x\n1 234\n5 678\n") == Values{1234, 5678});
  CHECK(inputs("1 234 567,2 345 678\n") == Values{1234567, 2345678});
  CHECK(inputs("1,2,from 5 to 6 or 7 or 8\n", {.skip = 2}) == Values{1, 2});
}

TEST_CASE("R's row names are not inputs") {
  const std::string quoted = "\"a\" \"b c\" \"y\"\n\"1\" 1.5 20 \"u v\"\n\"Fiat 128\" 3 40 \"w\"\n";
  check_table(quoted, {"a", "b c"});
  check_table(quoted, {"a", "b c"}, {.label = "y", .skip = 0});
  check_table("a\tb\ty\nr1\t1.5\t20\t0\nr2\t3\t40\t1\n", {"a", "b"});
  check_table("\"\",\"a\",\"b\",\"y\"\n\"1\",1.5,20,0\n\"2\",3,40,1\n", {"a", "b"});
  check_refused("a,b,y\n1,5,20,0\n2,5,40,1\n", "line 2, column 4: \"0\" is in no column");
}

TEST_CASE("A comment with a name for each column is a header") {
  const std::string rows = "1.5,20,0\n3,40,1\n";
  check_table("# a,b,y\n" + rows, {"a", "b"});
  check_table("# run 5\n# a,b,y\n# ---\n" + rows, {"a", "b"}, {.header = true});
  check_table("# of rooms,area,y\n" + rows, {"# of rooms", "area"});
  check_table("# a b y\n1.5 20 0\n3 40 1\n", {"a", "b"});
  check_table("# a,b,y\n1.5 20 0\n3 40 1\n", {"a", "b"});
  check_table("# b,a,y\n20,1.5,0\n40,3,1\n", {"a", "b"}, {.inputs = {"a", "b"}});
  check_table("b,# of a,y\n20,1.5,0\n40,3,1\n", {"# of a", "b"}, {.inputs = {"of a", "b"}});

  check_table("# a comment here\n" + rows, {});
  check_table("# \"Iris\" data, 1936\n1.5 20 0\n# \"open\n3 40 1\n", {});
  check_table("# \"Iris\" data\n" + rows, {});
  check_table("#DO NOT EDIT!\n#2024/01/05\n" + rows, {});
  check_table("# a,b,y\n" + rows, {}, {.header = false});
  check_table("# y, by till, by day\na,b,y\n" + rows, {"a", "b"}, {.label = "y"});
  check_refused("# a,b,y\n1,,0\n" + rows, R"(line 2, column 2 ("b"): "" is a missing value)");
}

TEST_CASE("The index that pandas writes is not an input") {
  const std::string counted = "0,1.5,20,0\n1,3,40,1\n";
  const std::string shuffled = "17,1.5,20,0\n4,3,40,1\n";
  for (const std::string& rows : {counted, shuffled}) {
    check_table(",a,b,y\n" + rows, {"a", "b"});
    check_table(",a,b,y\n" + rows, {"a", "b"}, {.label = "y"});
    check_table(",0,1,2\n" + rows, {"0", "1"});
    check_table(",0,1,2\n" + rows, {"0", "1"}, {.skip = 0});
    check_table(",0,1,y\n" + rows, {"0", "1"});
  }
  check_table(" a b y\n17 1.5 20 0\n4 3 40 1\n", {"a", "b"});
  check_table(",400,410,y\n" + counted, {"400", "410"});
  check_refused(",400,410,y\n" + shuffled, "Set header");
  check_refused(",x,y\n0,0.5,1\n1,0.7,0\n", "but there are 1: \"x\"", {.label = "y"});
  check_table(",b,y\n1.5,20,0\n3,40,1\n", {"", "b"}, {.label = "y"});
}

TEST_CASE("A header with an unnamed column is not a title") {
  const std::string rows = "\n0,0.5,1\n1,0.7,0\n2,0.1,0\n";
  for (const std::string names : {"a,,y", "a,b,", ",0,1"}) {
    CHECK(loaded(names + rows, {.inputs = {0, 1}, .header = true}).size() == 3);
  }
  CHECK(loaded(",x,y" + rows, {.inputs = {0, 1}}).columns() == Names{"", "x"});
  CHECK(loaded(",x,y\n0.5,2,0\n1.5,7,1\n").columns() == Names{"", "x"});
  check_refused(",x,y" + rows, "the input needs 2 columns, but there are 1: \"x\"");
  check_refused("NA,,a\n3,4,b\n", "line 1, column 2: it is empty");
  CHECK(loaded("Report,May,\na,b,y" + rows).columns() == Names{"a", "b"});
  CHECK(loaded("Report,,\n2019,2020,2021" + rows, {.header = true}).size() == 3);
}

TEST_CASE("A first name in quotes may start with a hash") {
  CHECK(loaded("\"# of rooms\",area,y\n1,20,0\n").columns() == Names{"# of rooms", "area"});
  CHECK(loaded("\"# rooms, all\",area,y\n1,20,0\n").columns() == Names{"# rooms, all", "area"});
}

TEST_CASE("A missing value of several words is not a comment") {
  for (const std::string cell : {"#N/A N/A", "#N/A Field Not Applicable", "#GETTING_DATA"}) {
    CHECK_THROWS_WITH(inputs<1>("x\n1\n" + cell + "\n3\n"),
                      Contains(cell + "\" is a missing value"));
  }
}

TEST_CASE("A header of numbers is not taken for a sample") {
  const std::string ask = "line 1: it could be a header or data. Set header to true or false";
  for (const char* file :
       {"id,400,410\ns1,0.15,0.25\ns2,0.35,0.45\n", "id,400,410\n1,500,300\n2,350,450\n",
        "land,2019,2020\nPeru,1500,2500\nChad,3500,450\n"}) {
    CAPTURE(file);
    CHECK_THROWS_WITH(inputs(file, {.skip = 0}), Contains(ask));
    CHECK(inputs(file, {.skip = 0, .header = true}).size() == 4);
    CHECK(inputs(file, {.skip = 0, .header = false}).size() == 6);
  }
  for (const std::string names : {"2019,2020,2021", "10,20,30", "450,410,7", "5,7,y"}) {
    check_refused(names + "\n1.5,2.5,0\n3.5,4.5,1\n", ask);
  }

  CHECK(loaded("1,2,3\n4,5,6\n7,8,9\n").size() == 3);
  CHECK(loaded("1950,1955,0\n1961,2003,1\n1948,1990,0\n").size() == 3);
  CHECK(inputs("0,10\n0.1,9.8\n0.2,9.3\n").size() == 6);
}

TEST_CASE("Labels that are negative name classes in the order of their values") {
  const auto signs = loaded("1,2,1\n3,4,-1\n5,6,+1.0\n");
  CHECK(signs.classes() == Names{"-1", "1"});
  CHECK(values_of(signs.targets()) == Classes{1, 0, 1});
  CHECK(values_of(loaded("1,2,1\n", {.classes = signs.classes()}).targets()) == Classes{1});
  CHECK(loaded("1,2,10\n1,2,-2\n1,2,9\n1,2,-10\n").classes() == Names{"-10", "-2", "9", "10"});
  check_refused("1,2,-1\n3,4,0.5\n", "\"0.5\" is not the number of a class");
}

TEST_CASE("A label matches a listed class that is the same number") {
  const std::string file = "1,2,1.0\n3,4,0e0\n";
  CHECK(values_of(loaded(file, {.classes = {"0", "1"}}).targets()) == Classes{1, 0});
  CHECK(values_of(loaded("1,2,1\n", {.classes = {"0.5", "1.00"}}).targets()) == Classes{1});
  CHECK(values_of(loaded("1,2,1.10\n", {.classes = {"1.1", "1.10"}}).targets()) == Classes{1});
  check_refused(file, "\"0e0\" is not among the classes", {.classes = {"1", "2"}});
}

}  // namespace csv_forms_test
