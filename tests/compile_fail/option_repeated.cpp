// error: Conv2d takes no options but Stride, Padding or SamePadding, Dilation, Groups and
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Conv2d<8, 3, Stride<1>, Stride<2>>, Shape<3, 8, 8>> model; }
