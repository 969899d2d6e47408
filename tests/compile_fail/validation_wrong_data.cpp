// error: Model needs a batch of samples with its Input's shape and element type
// shows: Shape<4>
// shows: Shape<5>
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Model<Linear<3>, Shape<4>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  const TensorDataset train{Batch<Shape<4>>(2), Labels(2)};
  const TensorDataset wider{Batch<Shape<5>>(2), Labels(2)};
  trainer.fit(train, {}, Validation{wider});
}
