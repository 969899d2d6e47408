// The defaults that tests/api cannot assert, since these types are not literal. They never change.
#include <array>
#include <vector>

#include "lamina/data/transforms/normalize.hpp"
#include "lamina/data/transforms/random_affine.hpp"
#include "lamina/data/transforms/random_crop.hpp"
#include "lamina/data/transforms/random_erasing.hpp"
#include "support/catch.hpp"

namespace data_defaults_cpu_test {

using namespace lamina;
using Pair = std::array<double, 2>;

Pair ends(detail::Interval range) { return {range.low, range.high}; }

TEST_CASE("The transforms keep their defaults") {
  const RandomCrop crop;
  CHECK(crop.padding == 0);
  CHECK(crop.fill[0] == 0);
  CHECK(crop.padding_mode == PaddingMode::constant);
  CHECK(crop.target_fill == 0);

  const RandomAffine affine;
  CHECK(ends(affine.degrees) == Pair{0, 0});
  CHECK(affine.translate == Pair{0, 0});
  CHECK(ends(affine.scale) == Pair{1, 1});
  CHECK(ends(affine.shear) == Pair{0, 0});
  CHECK(ends(affine.shear_y) == Pair{0, 0});
  CHECK(affine.interpolation == InterpolationMode::nearest);
  CHECK(affine.fill[0] == 0);
  CHECK(!affine.center.has_value());
  CHECK(affine.target_fill == 0);

  const RandomErasing erasing;
  CHECK(erasing.p == 0.5);
  CHECK(ends(erasing.scale) == Pair{0.02, 0.33});
  CHECK(ends(erasing.ratio) == Pair{0.3, 3.3});
  CHECK(erasing.value[0] == 0);
  CHECK(!erasing.random);

  const Normalize normalize;
  CHECK(normalize.mean == std::vector{0.0});
  CHECK(normalize.std == std::vector{1.0});
}

}  // namespace data_defaults_cpu_test
