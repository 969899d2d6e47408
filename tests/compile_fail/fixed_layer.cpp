// error: fixed_point_needs_other_layers
// error: Tanh
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() {
  const Model<Sequential<Linear<4>, Tanh, Softmax<>>, Shape<7>, Cpu, Fixed<16, 8>> model;
  model.predict(Batch<Shape<7>, Cpu, Fixed<16, 8>>(1));
}
