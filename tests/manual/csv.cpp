// The code of docs/csv.md.
#include <lamina/lamina.hpp>
#include <string>

namespace manual::csv {

using namespace lamina;

void load() {
  const auto train = load_csv<Shape<4>>("train.csv", {.label = "species", .skip = "id"});
  const auto test = load_csv<Shape<4>>("test.csv", {.label = "species"});
  const auto houses = load_csv<Shape<8>, Shape<1>>("houses.csv", {.label = "price"});  // regression
}

std::string encodings() {
  const auto table = load_csv<Shape<4>>("sales.csv", {.encoding = "Windows-1252"});
  std::string novel = load_text("novel.txt", {.encoding = "Shift_JIS"});
  return novel;
}

}  // namespace manual::csv
