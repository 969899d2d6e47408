// error: AdaptiveAvgPool2d needs an input of (channels, height, width)
// shows: Shape<3, 8>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<AdaptiveAvgPool2d<1>, Shape<3, 8>> model; }
