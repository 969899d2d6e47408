// error: Residual needs a body and a shortcut with outputs of one shape
// shows: Shape<16, 6, 6>
// shows: Shape<3, 8, 8>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Residual<Conv2d<16, 3>>, Shape<3, 8, 8>> model; }
