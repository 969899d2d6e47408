// error: CrossEntropyLoss needs Labels
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Model<Linear<3>, Shape<4>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  trainer.step(Batch<Shape<4>>(2), Batch<Shape<>>(2));
}
