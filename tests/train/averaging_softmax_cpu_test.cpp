#include <cmath>

#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/train/averaging.hpp"
#include "support/catch.hpp"

namespace averaging_softmax_test {

using namespace lamina;

TEST_CASE("Averaging does not take the softmax of a network's probabilities") {
  using Row = Shape<1, 1, 3>;
  const Model<Sequential<Flatten, Softmax<>, Identity>, Row> model;
  const Batch<Row> x{{{{std::log(6.0F), std::log(2.0F), std::log(2.0F)}}}};
  const Batch<Shape<3>> mean = predict_averaged(model, x);
  CHECK(mean(0, 0) == Approx(0.4));
  CHECK(mean(0, 1) == Approx(0.2));
  CHECK(mean(0, 2) == Approx(0.4));
}

}  // namespace averaging_softmax_test
