// error: the shapes do not broadcast
// shows: function_loss_broadcast.cpp:13
#include "lamina/layers/linear.hpp"
#include "lamina/losses/function_loss.hpp"
#include "lamina/model/model.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/trace/functions/arithmetic.hpp"
#include "lamina/train/trainer.hpp"

using namespace lamina;

int main() {
  const FunctionLoss loss{[](auto y, auto target) { return y - target; }};
  Model<Linear<1>, Shape<4>> model;
  Trainer{model, loss, SGD{}}.fit(TensorDataset{Batch<Shape<4>>(2), Batch<Shape<>>(2)});
}
