// The layers for rows of features, against PyTorch.
#include <limits>

#include "layers/pytorch_cases.hpp"

namespace layers_pytorch_test {

using namespace pytorch_cases;

TEST_CASE("Linear matches PyTorch", "[pytorch]") {
  parity::layers<Sequential<Linear<19>, Linear<3, NoBias>>, Row>("layers/linear");
  parity::layers<Linear<4>, Shape<4, 7>>("layers/linear_rows");
}

TEST_CASE("BatchNorm1d matches PyTorch", "[pytorch]") {
  parity::layers<BatchNorm1d<>, Shape<19>>("layers/batch_norm_1d");
  // The result is square, so a fold of the channels into the wrong axis would have the right size.
  parity::layers<Sequential<Linear<4>, BatchNorm1d<>>, Shape<4, 7>>("layers/batch_norm_rows");
}

TEST_CASE("Dropout matches PyTorch wherever no mask is drawn", "[pytorch]") {
  parity::evaluation<Sequential<Dense, Dropout<0.25>, Tanh>, Row>("layers/dropout");
  using NoneAndAll = Residual<Sequential<Dense, Dropout<0.0>>, Sequential<Dense, Dropout<1.0>>>;
  parity::layers<NoneAndAll, Row>("layers/dropout_none_and_all");
}

TEST_CASE("The comparison with PyTorch notices a fault", "[pytorch]") {
  using enum detail::DType;
  const parity::Values expected{{2, 2}, {1, -2, 0, 0.5}};
  const auto with_third = [&](double value, detail::DType precision) {
    return parity::difference({{2, 2}, {1, -2, value, 0.5}}, expected, precision);
  };
  CHECK(with_third(7e-6, f32).empty());
  CHECK(with_third(1e-14, f64).empty());
  CHECK_THAT(with_third(8e-6, f32), Contains("element 2 of [2, 2]"));
  CHECK_THAT(with_third(2e-14, f64), Contains("element 2 of [2, 2]"));
  CHECK_THAT(with_third(std::numeric_limits<double>::quiet_NaN(), f32), Contains("is nan"));
  CHECK_THAT(parity::difference({{4}, expected.elements}, expected, f32), Contains("shape is [4]"));
}

}  // namespace layers_pytorch_test
