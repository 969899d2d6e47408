// Inputs whose right results are known without PyTorch.
#include <algorithm>
#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace edge_cases_test {

using namespace lamina;
using namespace support;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

TEST_CASE("A fused ReLU passes on a NaN") {
  const TestModel<Sequential<Linear<19>, ReLU>, Shape<1>> dense;
  const TestModel<Sequential<BatchNorm1d<>, ReLU>, Shape<1>> normalised;
  const Batch<Shape<1>> x{{not_a_number}};
  for (const float value : dense.predict(x)) REQUIRE(std::isnan(value));
  REQUIRE(std::isnan(normalised.predict(x)(0, 0)));
}

TEST_CASE("Overlapping windows add their gradients, however often backward runs") {
  TestModel<MaxPool2d<Extent{1, 2}, Stride<1>>, Shape<1, 1, 3>> model;
  auto pass = model.forward(Batch<Shape<1, 1, 3>>{{{{1, 9, 2}}}}, {.input_gradient = true});
  for (int time = 0; time < 2; ++time) {
    model.backward(pass, Batch<Shape<1, 1, 2>>{{{{1, 1}}}});
    REQUIRE(elements(pass.input_gradient()) == Elements{0, 2, 0});
  }
}

TEST_CASE("Batch norm of one value a channel uses its running statistics and keeps them") {
  TestModel<BatchNorm1d<>, Shape<1>> model;
  const auto before = model;
  const Batch<Shape<1>> x{{3}};
  REQUIRE(elements(model.forward(x).output()) == elements(before.predict(x)));
  REQUIRE(same_state(model, before));
}

TEST_CASE("Flatten gives PyTorch's order, whichever layout its input has") {
  const Batch<Shape<2, 1, 2>> x{{{{1, 2}}, {{3, 4}}}};
  REQUIRE(elements(TestModel<Flatten, Shape<2, 1, 2>>{}.predict(x)) == Elements{1, 2, 3, 4});
  const TestModel<Sequential<MaxPool2d<1>, Flatten>, Shape<2, 1, 2>> after_channels_last;
  REQUIRE(elements(after_channels_last.predict(x)) == Elements{1, 2, 3, 4});
}

using Picture = Shape<5, 10, 20>;

Batch<Picture> ones(Index samples) {
  Batch<Picture> x(samples);
  std::fill(x.begin(), x.end(), 1.0F);
  return x;
}

TEST_CASE("Dropout zeroes its share, scales the rest, and masks the gradient alike") {
  TestModel<Dropout<0.25>, Picture> model{Seed{3}};
  const auto x = ones(40);
  auto pass = model.forward(x, {.input_gradient = true});
  const auto y = elements(pass.output());
  const auto dropped = std::count(y.begin(), y.end(), 0.0F);
  REQUIRE(std::abs(dropped - 10'000) < 350);  // four standard deviations
  REQUIRE(std::count(y.begin(), y.end(), 4.0F / 3) == 40'000 - dropped);

  model.backward(pass, x);
  REQUIRE(elements(pass.input_gradient()) == y);
  REQUIRE(elements(model.predict(x)) == elements(x));
}

TEST_CASE("A dropout mask depends on the seed, the pass and the sample's place") {
  using Net = TestModel<Dropout<0.25>, Picture>;
  Net model{Seed{3}};
  const auto x = ones(4);
  const auto first = model.forward(x);
  REQUIRE(elements(first.output()[0]) != elements(first.output()[1]));
  REQUIRE(elements(model.forward(x).output()) != elements(first.output()));
  REQUIRE(elements(Net{Seed{4}}.forward(x).output()) != elements(first.output()));
  REQUIRE(elements(Net{Seed{3}}.forward(x).output()) == elements(first.output()));

  Net sharing{Seed{3}};
  Net::Pass part;
  const auto share = x.slice(1, 3).to<Tested>();
  const std::array<const void*, 1> inputs{share.data()};
  auto& core = detail::Access::core(sharing);
  detail::Access::core(part).shard.first_sample = 1;
  core.forward(detail::Access::core(part), core.plans().training, 2, inputs, /*check_errors=*/true);
  REQUIRE(elements(part.output()) == elements(first.output().slice(1, 3)));
}

TEST_CASE("A dropout mask depends on its layer's place, and not on its neighbours' layout") {
  const auto mask = []<class Net>(Net /*net*/) {
    return elements(TestModel<Net, Picture>{Seed{3}}.forward(ones(2)).output());
  };
  const auto second = mask(Sequential<Identity, Dropout<0.25>>{});
  REQUIRE(second == mask(Sequential<MaxPool2d<1>, Dropout<0.25>>{}));
  REQUIRE(second != mask(Dropout<0.25>{}));
}

}  // namespace edge_cases_test
