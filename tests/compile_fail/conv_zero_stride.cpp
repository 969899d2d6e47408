// error: Conv2d needs a positive kernel and stride
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Conv2d<8, 3, Stride<0>>, Shape<3, 8, 8>> model; }
