// The defaults that tests/api cannot assert, since these types are not literal. They never change.
#include "lamina/io/csv/csv_options.hpp"
#include "lamina/io/images/image_folder.hpp"
#include "lamina/io/plots/chart.hpp"
#include "lamina/io/weights/load_options.hpp"
#include "support/catch.hpp"

namespace io_defaults_cpu_test {

using namespace lamina;

TEST_CASE("The options of files keep their defaults") {
  const CsvOptions csv;
  REQUIRE(csv.label.all.size() == 1);
  CHECK(csv.label.all[0].position == -1);
  CHECK((csv.inputs.all.empty() && csv.skip.all.empty() && csv.classes.empty()));
  CHECK(!csv.header.has_value());
  CHECK((csv.separator == 0 && csv.decimal == 0));
  CHECK(csv.first_line == 1);
  CHECK(csv.check_totals);
  CHECK(csv.encoding == "UTF-8");

  const LoadOptions weights;
  CHECK(weights.strict);
  CHECK(!weights.skip_mismatched);
  CHECK((weights.skip.empty() && weights.rename.empty() && !weights.rename_with));

  const ImageFolderOptions folder;
  CHECK(folder.classes.empty());
  CHECK((!folder.resize.stretch && !folder.resize.bicubic && folder.resize.crop_fraction == 1));

  const Chart chart;
  CHECK((chart.title.empty() && chart.x_label.empty() && chart.y_label.empty()));
  CHECK(chart.series.empty());
  CHECK(!chart.log_y);

  const Series series;
  CHECK((series.name.empty() && series.y.empty() && series.x.empty()));
}

}  // namespace io_defaults_cpu_test
