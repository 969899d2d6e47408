// error: Conv2d needs a stride of 1 for SamePadding
#include "lamina/layers/conv/convolution.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Conv2d<8, 3, SamePadding, Stride<2>>, Shape<3, 8, 8>> model; }
