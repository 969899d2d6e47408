// error: a model of Fixed only predicts
#include "lamina/layers/linear.hpp"
#include "lamina/losses/mse.hpp"
#include "lamina/model/model.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/trainer.hpp"

using namespace lamina;

int main() {
  Model<Linear<4>, Shape<4>, Cpu, Fixed<16, 8>> model;
  const Batch<Shape<4>, Cpu, Fixed<16, 8>> x(1);
  Trainer trainer{model, MSELoss{}, SGD{}};
  trainer.step(x, x);
  model.forward(x);
}
