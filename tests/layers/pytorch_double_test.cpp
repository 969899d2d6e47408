// A network of many kinds of layer in double, against PyTorch.
#include "layers/pytorch_cases.hpp"

namespace pytorch_double_test {

using namespace pytorch_cases;

using Mixed =
    Sequential<Conv2d<5, Extent{2, 3}, Padding<1>>, BatchNorm2d<>, ReLU, MaxPool2d<2>, Tanh,
               AvgPool2d<2, Stride<1>>, Flatten, Linear<7>, Sigmoid, Linear<4>, Softmax<>>;

TEST_CASE("A network in double matches PyTorch", "[pytorch]") {
  parity::layers<Mixed, Shape<2, 5, 6>, double>("layers/mixed_double");
}

TEST_CASE("New layers are distributed as PyTorch's are", "[pytorch]") {
  parity::initialisation<Mixed, Shape<2, 5, 6>, double>("layers/initialisation");
}

}  // namespace pytorch_double_test
