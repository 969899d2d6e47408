// error: Model needs a batch of samples with its Input's shape and element type
// shows: Shape<784>
// shows: Shape<1, 28, 28>
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Model<Linear<10>, Shape<784>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  trainer.fit(load_mnist("data").train, {.epochs = 1}, ProgressBar{});
}
