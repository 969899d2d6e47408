// error: backward needs a gradient that is a batch of the model's Output
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() {
  Model<Linear<2>, Shape<4>> model;
  auto pass = model.forward(Batch<Shape<4>>(3));
  model.backward(pass, Batch<Shape<4>>(3));
}
