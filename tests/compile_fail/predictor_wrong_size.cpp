// error: Predictor needs as many elements as one sample
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Predictor predictor{Model<Linear<3>, Shape<4>>{}};
  std::array<float, 4> input{};
  std::array<float, 2> output{};
  predictor(input, output);
}
