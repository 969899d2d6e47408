// error: fit cannot call a function of this schedule or callback
// shows: Watcher
#include "lamina/lamina.hpp"

using namespace lamina;

struct Watcher {
  void on_step_end(const Progress& progress);
  void on_epoch_end(Progress& progress);
};

int main() {
  Model<Linear<3>, Shape<4>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  trainer.fit(TensorDataset{Batch<Shape<4>>(2), Labels(2)}, {}, Watcher{});
}
