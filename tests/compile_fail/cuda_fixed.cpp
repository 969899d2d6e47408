// error: a model of Fixed needs the Cpu
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() {
  const Model<Linear<4>, Shape<7>, Cuda, Fixed<16, 8>> model;
  model.predict(Batch<Shape<7>, Cpu, Fixed<16, 8>>(1));
}
