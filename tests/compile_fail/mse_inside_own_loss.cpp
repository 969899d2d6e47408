// error: this built-in loss needs another prediction or target
// shows: MSELoss
// shows: Shape<2>
// shows: Shape<3>
#include "lamina/lamina.hpp"

using namespace lamina;

struct Forwarding {
  LossSum compute(const auto& context) const { return MSELoss{}.compute(context); }
};

int main() {
  Model<Linear<2>, Shape<4>> model;
  Trainer trainer{model, Forwarding{}, SGD{}};
  trainer.step(Tensor<Shape<32, 4>>{}, Tensor<Shape<32, 3>>{});
}
