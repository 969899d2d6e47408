// error: AvgPool2d needs padding of at most half its kernel
// shows: Shape<3, 8, 8>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<AvgPool2d<2, Padding<Extent{0, 2}>>, Shape<3, 8, 8>> model; }
