// error: Linear needs an input with at least one axis
// shows: Shape<>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Linear<8>, Shape<>> model; }
