// error: Conv2d needs Groups that divide its input and output channels
// shows: Shape<3, 8, 8>
#include "lamina/layers/conv/convolution.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Conv2d<8, 3, Groups<2>>, Shape<3, 8, 8>> model; }
