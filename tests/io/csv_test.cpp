#include <string>
#include <utility>
#include <vector>

#include "io/csv_helpers.hpp"
#include "support/german_locale.hpp"

namespace csv_test {

using namespace csv_helpers;

void check_clean(const std::string& bytes, const CsvOptions& options = {}) {
  CAPTURE(bytes);
  const auto data = loaded(bytes, options);
  CHECK(values_of(data.inputs()) == Values{1.5, -2, 1234.25, 0});
  CHECK(values_of(data.targets()) == Classes{1, 0});
  CHECK(data.classes() == Names{"caf\xC3\xA9", "tea"});
}

TEST_CASE("A CSV file as people save it gives the clean file's values") {
  const std::string clean = "x,y,drink type\n1.5,-2,tea\n1234.25,0,caf\xC3\xA9\n";
  const std::string rows = clean.substr(clean.find('\n') + 1);
  Names files{
      clean,
      "\xEF\xBB\xBFx,y,drink type\r\n1.5,-2,tea\r\n1234.25,0,caf\xC3\xA9",
      "x,y,drink type\r1.5,-2,tea\r1234.25,0,caf\xC3\xA9\r\x1A",
      "x;y;drink type\n1,5;-2;tea\n1234,25;0;caf\xC3\xA9\n",
      "x;y;drink type\n1,5;\342\210\2222;tea\n1.234,25;0;caf\xC3\xA9\n",
      "x\ty\tdrink type\n1,5\t-2\ttea\n1\302\240234,25\tFALSE\tcaf\xC3\xA9\n",
      "x|y|drink type\n+1.5|-2E+00|tea\n1'234.25|.0|caf\xC3\xA9\n",
      "sep=:\r\nx:y:drink type\r\n1.5:-2:tea\r\n1234.25:0:caf\xC3\xA9\r\n",
      "\"x\",\"y, \"\"z\"\"\",\"drink\ntype\"\n\"1,5\",\"-2\",\"tea\"\n\"1234,25\",0,caf\xC3\xA9\n",
      "x,y,drink type\n1.5,-2,tea\n\"1,234.25\",0,caf\xC3\xA9\n",
      " X , Y , Drink_Type\xC2\xA0\n 1.5 , -2 , tea \n1234.25, 0, \"caf\xC3\xA9\"\n",
      "\n,,\nx,y,drink type\n\n1.5,-2,tea\n , ,\n1234.25,0,caf\xC3\xA9\n,,\n\n",
      ",x,,y,drink type,,\n,1.5,,-2,tea,,\n,1234.25,,0,caf\xC3\xA9\n",
      "Drinks sold\nExported,2024,\n\n" + clean,
      "Drinks, hot, 2024;;\nx;y;drink type\n1,5;-2;tea\n1234,25;0;caf\xC3\xA9\n",
      "# by till, day, and hour\n" + clean + "#end\n",
      "# x,y,drink type\n" + rows};
#if defined(LAMINA_WITH_ZLIB)
  files.push_back(gzipped(clean));
#endif
  const support::GermanLocale german;
  for (const std::string& file : files) {
    check_clean(file);
    check_clean(file, {.label = "drink type"});
  }
  check_clean(rows);
  check_clean("Drinks\r\n" + rows, {.first_line = 2});
  check_clean("2019,2020,kind\n" + rows, {.header = true});
  check_clean("1.5 -2 tea\n1234.25 0 caf\xC3\xA9", {.separator = ' '});
}

TEST_CASE("A bad cell of a CSV file is an error with its line and column") {
  const std::string start = "x,y,kind\n\n1.5,2,\"a\nb\"\n";
  const std::vector<std::pair<std::string, std::string>> faults{
      {"3,,a", R"(2 ("y"): "" is a missing value)"},
      {"3,NaN,a", R"(2 ("y"): "NaN" is a missing value)"},
      {"#N/A,#N/A,#N/A", R"(1 ("x"): "#N/A" is a missing value)"},
      {"3 kg,4,a", R"(1 ("x"): "3 kg" is not a number)"},
      {"3,5%,a", R"(2 ("y"): "5%" is not a number)"},
      {"3,1e39,a", R"(2 ("y"): "1e39" is infinite or too large)"},
      {"3,\"4,5\",a", R"(2 ("y"): "4,5" is not a number in a file whose decimal mark is '.')"},
      {"3,4", R"(3 ("kind"): the row ends early)"},
      {"3,4,5,a", R"(4: "a" is in no column of line 1)"},
      {"3,4,", R"(3 ("kind"): "" is a missing label)"},

      {"x,y,kind", R"(1 ("x"): "x" is not a number)"}};
  for (const auto& [row, cause] : faults) check_refused(start + row, "line 5, column " + cause);
  check_refused(start + "3,4,\"a", "line 5: a quote is never closed");
  check_refused("1,2,Tea\n1,2,tea\n", R"(line 2, column 3: "tea" is almost "Tea")");
  for (const std::string alike : {"caf\xC3\xA9.", "cafe\xCC\x81", "ca fe", "\357\275\203afe"}) {
    check_refused("1,2,caf\xC3\xA9\n1,2," + alike, "is almost");
  }
}

TEST_CASE("A spreadsheet's errors are missing values") {
  for (const std::string cell :
       {"#DIV/0!", "#VALUE!", "#NAME?", "#WERT!", "#NV", "#####", "Err:502"}) {
    check_refused("x,y,kind\n1,2,a\n3,4," + cell, cell + "\" is a missing label");
    check_refused("x,y,kind\n1," + cell + ",a", cell + "\" is a missing value");
  }
  CHECK(loaded("x,y,kind\n1,2,#\n1,2,#1\n1,2,#wow!\n1,2,-\n1,2,None").classes().size() == 5);
}

TEST_CASE("A damaged first row is not taken for a title or a header") {
  check_refused("1,,a\n3,4,b\n", "line 1, column 2: it is empty");
  check_refused("1,x,a\n3,4,b\n", "line 1, column 2: \"x\" is not a number");
  check_refused("NA,NA,a\n3,4,b\n", "line 1, column 1: \"NA\" is a missing value");
  check_refused("l,z,a\n3,4,a\n", "line 1: it could be a header or data");
  check_refused("2019,2020,kind\n1,2,a\n3,4,a\n", "line 1: it could be a header or data");
  check_refused("1,2,a\nx,y,kind\n3,4,a\n", "no row above its data", {.label = "kind"});
  const Scratch scratch;
  CHECK_THROWS_WITH(load_csv<Shape<3>>(scratch.write("pandas", "0,1,2,3\n5,6,7,1\n")),
                    Contains("header or data"));
  check_refused("0,1,2\n0.5,0.25,0\n", "line 1: it could be a header or data");
  check_refused("0,1,2\n0,0.5,0.25\n", "header or data", {.label = 0});
  check_refused("0,1,kind\n1,2,a\n3,4,a\n5,6,b\n", "header or data");
  CHECK(loaded("0,1,2\n0.5,0.25,0\n", {.header = true}).size() == 1);
  CHECK(loaded("0,1,2\n0.5,0.25,0\n", {.header = false}).size() == 2);
  CHECK(loaded("0,1,1\n1,1,0\n").size() == 2);
  CHECK(loaded("0,1,a\n1,0,a\n1,1,b\n").size() == 3);
}

TEST_CASE("A mark that could be either needs the option, or another cell to decide") {
  check_refused("1;1.234;a", "column 2: \"1.234\" could have decimals or thousands");
  check_refused("1,\"1,234\",a", "Set decimal");
  check_refused("1.234\t950\t0\n12.500\t7\t1", "\"1.234\" could have decimals or thousands");
  check_refused("1|1.234|a", "Set decimal");
  CHECK(loaded("1.234\t0.5\t0").inputs()(0, 0) == 1.234F);
  CHECK(loaded("1;1.234;a", {.decimal = ','}).inputs()(0, 1) == 1234);
  CHECK(loaded("1;1.234;a\n0,125;1;a").inputs()(0, 1) == 1234);
  CHECK(loaded("1,1.234,a").inputs()(0, 1) == 1.234F);
}

TEST_CASE("Labels are numbers with either decimal mark") {
  const auto data = loaded("a;b;y\n1;2;1,0\n3;4;2,0\n5;6;10,0\n");
  CHECK(values_of(data.targets()) == Classes{1, 2, 10});
  CHECK(data.classes().empty());
  check_refused("a;b;y\n1;2;1,5\n3;4;2\n", "for a regression");
  check_refused("a;b;y\n1;2;1,000\n", "Set decimal");
  CHECK(values_of(loaded("a;b;y\n0.5;2;1,0\n").targets()) == Classes{1});
  CHECK(loaded("a;b;y\n1;2;1,5\n0.5;2;1,5\n", {.classes = {"1,5"}}).inputs()(1, 0) == 0.5F);
}

TEST_CASE("Columns are chosen by name or position") {
  const std::string file = "id,kind,x,note,y\n7,b,1,fine,2\n8,a,3,,4\n";
  const auto data = loaded(file, {.label = 1, .skip = {"ID", -2}});
  CHECK(values_of(data.inputs()) == Values{1, 2, 3, 4});
  CHECK(data.columns() == Names{"x", "y"});
  const auto other = loaded("y,x,kind\n2,1,a\n", {.label = "kind", .inputs = data.columns()});
  CHECK(values_of(other.inputs()) == Values{1, 2});
  CHECK(loaded(",x,X,kind\n0,1,2,a\n", {.inputs = {"X", "x"}}).inputs()(0, 0) == 2);

  check_refused(file, R"(needs 2 columns, but there are 4: "id", "x")", {.label = "kind"});
  check_refused(file, R"(the name "class". Line 1 has "id", "kind")", {.label = "class"});
  check_refused(file, R"(no column "z" among "id")", {.label = "kind", .skip = "z"});
  check_refused("kind,x,y\na,1,2\n",
                "\"a\" is not a number. If the column is text, make it the label");
  check_refused(file, "none at position 5", {.label = 5});
  check_refused(file, "twice among", {.label = 0, .skip = "id"});
  check_refused("x,x,x\n1,2,3", "several columns", {.label = "x"});
  check_refused("1,a\n", "need 3 columns, but no row has more than 2");
  check_refused("x,y,kind\n", "no rows under this header");
  check_refused("\n", "no rows");
  check_refused("PK\3\4", "workbook");
}

TEST_CASE("A CSV file's classes can keep the numbers of another's") {
  const auto train = loaded("1,2,c\n1,2,a\n1,2,b\n");
  CHECK(values_of(train.targets()) == Classes{2, 0, 1});
  CHECK(values_of(loaded("1,2,a\n1,2,c\n", {.classes = train.classes()}).targets()) ==
        Classes{0, 2});
  check_refused("1,2,a\n1,2,d\n", R"(line 2, column 3: "d" is not among the classes "a", "b")",
                {.classes = train.classes()});
  check_refused("1,2,a\n", "given twice", {.classes = {"a", "a"}});

  CHECK(values_of(loaded("1,2,10\n1,2,2.0\n").targets()) == Classes{10, 2});
  CHECK(values_of(loaded("1,2,1\n1,2,-1\n", {.classes = {"-1", "1"}}).targets()) == Classes{1, 0});
  check_refused("1,2,1\n1,2,O\n", "\"O\" is text, but line 1 has a number");
}

TEST_CASE("A CSV file gives a regression's targets, in float or double") {
  const Scratch scratch;
  const auto path = scratch.write("table.csv", "u;x;v\n1;2;3\n-4;0,1;6,5\n");
  const auto data = load_csv<Of<double, Shape<1>>, Shape<2>>(path, {.label = {"v", "u"}});
  detail::BatcherFor<decltype(data), float> batch{1};
  data.read(batch.sample(0, 1));
  CHECK(batch.sample(0, 1).input(0) == 0.1);
  CHECK(values_of(batch.sample(0, 1).target) == Values{6.5, -4});
  CHECK_THROWS_WITH((load_csv<Of<double, Shape<1>>, Shape<2>>(path)), Contains("needs 2 columns"));
}

}  // namespace csv_test
