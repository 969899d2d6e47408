// nvcc writes a type out for the host compiler as it first met it, so a shape that the library
// computed must be one that can be spelled in a user's code.
#include "support/catch.hpp"
#include "support/models.hpp"

namespace shapes_test {

using namespace lamina;

template <class Net>
using Computing = Model<Net, Shape<2, 19, 41>, Cuda>;

TEST_CASE("A shape that a layer or an operation computed first can be written out") {
  const Batch<Shape<2, 19, 41>, Cuda> x(1);
  const auto convolved = Computing<Conv2d<13, 3>>{}.predict(x);
  const auto pooled = Computing<MaxPool2d<2>>{}.predict(x);
  const auto flat = Computing<Flatten>{}.predict(x);
  const auto dense = Computing<Linear<37>>{}.predict(x);
  const Batch<Shape<13, 17, 39>, Cuda> same_as_convolved = convolved;
  const Batch<Shape<1558>, Cuda> same_as_flat = flat;
  const Batch<Shape<2, 19, 37>, Cuda> same_as_dense = dense;
  const auto summed = sum<1>(x[0]);
  const auto turned = transpose(x[0][0]);
  const auto product = matmul(turned, x[0][0]);

  REQUIRE(same_as_convolved.size() == Tensor<Shape<13, 17, 39>>{}.size());
  REQUIRE(pooled.size() == Tensor<Shape<2, 9, 20>>{}.size());
  REQUIRE(same_as_flat.size() == Tensor<Shape<1558>>{}.size());
  REQUIRE(same_as_dense.size() == Batch<Shape<2, 19, 37>>(1).size());
  REQUIRE(summed.size() == Batch<Shape<2, 41>>(1).size());
  REQUIRE(turned.size() == Batch<Shape<41, 19>>(1).size());
  REQUIRE(product.size() == Tensor<Shape<41, 41>>{}.size());
}

TEST_CASE("Braces hold values on a GPU, as they do on the CPU") {
  REQUIRE(support::elements(Batch<Shape<>, Cuda>{64}) == support::Elements{64});
  REQUIRE(support::elements(Batch<Shape<2>, Cuda>{{1, 2}, {3, 4}}) ==
          support::Elements{1, 2, 3, 4});
}

}  // namespace shapes_test
