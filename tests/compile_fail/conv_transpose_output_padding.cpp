// error: ConvTranspose2d needs an OutputPadding of 0 or more that is less than its stride
#include "lamina/layers/conv/transposed_convolution.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<ConvTranspose2d<8, 3, OutputPadding<1>>, Shape<3, 8, 8>> model; }
