// Compiled once for each instruction set, with LAMINA_TRAIN as train_baseline or train_native.
#include "small_network.hpp"

float train_in_place(SmallModel& model) { return train_on_halves(model); }

float LAMINA_TRAIN() {
  SmallModel model{lamina::Seed{1}};
  return train_in_place(model);
}
