// error: Softmax needs a Dim that its input has
// shows: Shape<3>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Softmax<Dim<0>>, Shape<3>> model; }
