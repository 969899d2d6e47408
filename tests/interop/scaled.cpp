// Saves the network of docs/extending.md for check_manual.py, and prints its outputs for one
// sample. usage: scaled
#include <iomanip>
#include <iostream>

#include "../train/manual.hpp"

using namespace lamina;

int main() {
  Model<manual::Scaled, Shape<4>> model{Seed{1}};
  set_parameter(model, "2.gain", Tensor<Shape<3>>{2, -3, 0.5});
  save(model, "scaled.safetensors");
  for (const float output : model.predict(Batch<Shape<4>>{{1, -2, 0.5, 3}})) {
    std::cout << std::setprecision(9) << output << '\n';
  }
}
