// error: a transform that moves pixels needs one input of float or double, with channels
// shows: Shape<784>
#include "lamina/data/data.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "lamina/data/transforms/augment.hpp"

using namespace lamina;

int main() {
  const TensorDataset data{Batch<Shape<784>>(1), Labels(1)};
  augment(data, RandomCrop{.padding = 2}, RandomErasing{});
}
