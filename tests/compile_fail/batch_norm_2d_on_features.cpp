// error: BatchNorm2d needs an input of (channels, height, width)
// shows: Shape<16>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Sequential<Linear<16>, BatchNorm2d<>>, Shape<3>> model; }
