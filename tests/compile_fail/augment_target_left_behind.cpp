// error: a transform that moves pixels needs a target that is an image to end in the input's height
// shows: RandomHorizontalFlip
// shows: Shape<4, 4>
#include "lamina/data/data.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "lamina/data/transforms/augment.hpp"

using namespace lamina;

int main() {
  const TensorDataset data{Batch<Shape<3, 8, 8>>(1), Batch<Shape<4, 4>>(1)};
  augment(data, RandomHorizontalFlip{});
}
