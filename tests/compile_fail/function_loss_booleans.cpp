// error: returns one traced value of real numbers
#include "lamina/layers/linear.hpp"
#include "lamina/losses/function_loss.hpp"
#include "lamina/model/model.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/train/trainer.hpp"

using namespace lamina;

int main() {
  const FunctionLoss loss{[](auto y) { return y > 0; }};
  Model<Linear<1>, Shape<4>> model;
  Trainer{model, loss, SGD{}}.step(Batch<Shape<4>>(2));
}
