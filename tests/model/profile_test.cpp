#include "lamina/model/profile.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace profile_test {

using namespace lamina;
using Rows = std::vector<std::string>;

using In = Shape<2, 3, 3>;
using Net = Sequential<Conv2d<2, 1>, Residual<Sequential<Conv2d<2, 1>, BatchNorm2d<>>>, Identity,
                       ReLU, Flatten, Dropout<0.5>, Linear<3>, Tanh>;
using Network = support::TestModel<Net, In>;

Rows rows_of(const Network& model) {
  return support::profile_of(model, support::random_batch<In>(10));
}

TEST_CASE("A profile has a row for each operation that runs, with its FLOPs") {
  Network model;
  CHECK(rows_of(model) == Rows{"|(to channels last)|0|-",
                               "0|Conv2d|720|720",  // the input needs no gradient
                               "1.body.0|Conv2d|720|1440",
                               "1.body.1|BatchNorm2d + Add + ReLU|720|900",
                               "|(to channels first)|0|0", "5|Dropout|0|0",
                               "6|Linear + Tanh|1110|2190", "|(sums of gradients)|-|180"});

  model.freeze("0");
  model.freeze("6.weight");
  model.set_dropout("5", 0);
  CHECK(rows_of(model) == Rows{"|(to channels last)|0|-", "0|Conv2d|720|-",
                               "1.body.0|Conv2d|720|720",
                               "1.body.1|BatchNorm2d + Add + ReLU|720|900",
                               "|(to channels first)|0|0", "6|Linear + Tanh|1110|1110"});
}

TEST_CASE("profile gives a table, and leaves the model as it was") {
  Network model;
  Network twin = model;
  const auto x = support::random_batch<In>(4);
  const std::string table = profile(model, x, {.repeats = 2});
  CHECK_THAT(table, Contains("Forward ms  GFLOP/s  Backward ms") && Contains("Linear + Tanh") &&
                        Contains("\nTotal"));
  CHECK(std::ranges::count(table, '\n') == 10);
  CHECK(support::same_state(model, twin));
  CHECK(support::distance(model.gradients(), twin.gradients()) == 0);
  CHECK(support::distance(model.forward(x).output(), twin.forward(x).output()) == 0);

  CHECK_THROWS_WITH(profile(model, Batch<In>(0)), Contains("at least one sample"));
  CHECK_THROWS_WITH(profile(model, x, {.repeats = 0}), Contains("1 or more repeats"));
}

}  // namespace profile_test
