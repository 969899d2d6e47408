// error: BatchNorm1d needs an input of (channels) or (channels, length)
// shows: Shape<3, 8, 8>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<BatchNorm1d<>, Shape<3, 8, 8>> model; }
