// error: Upsample needs an image for BilinearMode
// shows: Shape<3, 4>
#include "lamina/layers/conv/upsample.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Upsample<2, BilinearMode>, Shape<3, 4>> model; }
