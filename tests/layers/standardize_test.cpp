#include <cmath>
#include <limits>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace standardize_test {

using namespace lamina;
using namespace support;

using Picture = Shape<3, 2, 19>;
using TwoAxes = Sequential<Standardize<>, Conv2d<2, 1>, Standardize<Dim<-1>>, Tanh>;

TEST_CASE("Standardize matches PyTorch") {
  parity::layers<TwoAxes, Picture, double>("standardize/two_axes");
}

TEST_CASE("Standardize's gradients match finite differences") {
  REQUIRE(check_gradients<TwoAxes, Picture, Tested>() < 1e-6);
}

// The largest distance of a mean from 0, or of a mean square from 1, along the lines of one axis.
double distance_from_standard(const Elements& values, std::size_t features, std::size_t run) {
  Elements means(features);
  Elements squares(features);
  const double share = static_cast<double>(features) / static_cast<double>(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    means[i / run % features] += share * values[i];
    squares[i / run % features] += share * values[i] * values[i];
  }
  return (std::max)(distance(means, Elements(features, 0)),
                    distance(squares, Elements(features, 1)));
}

TEST_CASE("Each Standardize measures its own input, after the layers before it") {
  auto x = random_batch<Picture, double>(300);
  for (Index n = 0; n < 300; ++n) x[n][1] *= 50;
  x += 1000;
  TestModel<TwoAxes, Picture, double> model{Seed{1}};
  fit_standardize(model, TensorDataset{x.view(), cycling_labels(300, 2)});
  CHECK(distance_from_standard(elements(model.predict<"0">(x)), 3, 38) < 1e-9);
  CHECK(distance_from_standard(elements(model.predict<"2">(x)), 19, 1) < 1e-9);
}

TEST_CASE("Standardize takes huge offsets, constant columns and values that are missing") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const Batch<Shape<4>> x{{16'777'212.0F, 0.1F, 3e30F, nan},
                          {16'777'216.0F, 0.1F, -3e30F, 1},
                          {16'777'212.0F, 0.1F, 3e30F, 7},
                          {16'777'216.0F, 0.1F, -3e30F, nan}};
  TestModel<Standardize<>, Shape<4>> model;
  CHECK_THROWS_WITH(model.predict(x), Contains("Standardize has no mean and std yet"));
  CHECK_THROWS_WITH(model.forward(x), Contains("fit_standardize(model, data)"));

  fit_standardize(model, TensorDataset{x.view(), x.view()});
  CHECK(values_of(model, "mean") == std::vector<float>{16'777'214.0F, 0.1F, 0, 4});
  CHECK(values_of(model, "std") == std::vector<float>{2, 1, 3e30F, 3});
  CHECK(elements(model.predict(x.slice(1, 3))) == Elements{1, 0, -1, -1, -1, 0, 1, 1});

  fit_standardize(model, TensorDataset{x.slice(1, 2), x.slice(1, 2)});
  CHECK(values_of(model, "std") == std::vector<float>{1, 1, 1, 1});
  CHECK_THROWS_WITH(fit_standardize(model, TensorDataset{x.slice(0, 0), x.slice(0, 0)}),
                    Contains("at least one sample"));
}

}  // namespace standardize_test
