// error: Conv2d needs a kernel no larger than its padded input
// shows: Shape<3, 4, 2>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Conv2d<8, 5, Padding<1>>, Shape<3, 4, 2>> model; }
