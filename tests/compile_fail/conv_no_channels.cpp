// error: Conv2d needs one or more output channels
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Conv2d<0, 3>, Shape<3, 8, 8>> model; }
