// error: the built-in transforms need samples with static shapes
// shows: RandomHorizontalFlip
#include "lamina/data/data.hpp"

using namespace lamina;

int main() {
  const TensorDataset data{Batch<Shape<3, dynamic, dynamic>>(1, 8, 8), Labels(1)};
  augment(data, RandomHorizontalFlip{}, Normalize{});
}
