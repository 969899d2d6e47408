// error: Conv1d needs an input of (channels, length)
// shows: Shape<3, 8, 8>
#include "lamina/layers/conv/convolution.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Conv1d<8, 3>, Shape<3, 8, 8>> model; }
