// error: a span cannot see a GPU's memory; copy the tensor with to<Cpu>()
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Predictor predictor{Model<Linear<3>, Shape<4>, Cuda>{}};
  std::array<float, 3> output{};
  predictor(Tensor<Shape<4>, Cuda>{}, output);
}
