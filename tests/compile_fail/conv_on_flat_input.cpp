// error: Conv2d needs an input of (channels, height, width)
// shows: Shape<784>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() {
  const Model<Sequential<Flatten, Conv2d<8, 3>, ReLU, MaxPool2d<2>>, Shape<1, 28, 28>> model;
}
