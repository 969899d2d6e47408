// error: MSELoss needs a target with the prediction's shape
// shows: Shape<1>
// shows: Shape<>
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Model<Linear<1>, Shape<4>> model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  trainer.step(Tensor<Shape<32, 4>>{}, Tensor<Shape<32>>{});
}
