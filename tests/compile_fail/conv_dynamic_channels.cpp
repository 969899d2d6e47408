// error: Conv2d needs a static number of channels
#include "lamina/layers/conv/convolution.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Conv2d<8, 3>, Shape<dynamic, 8, 8>> model; }
