// error: MaxPool1d takes no options but Stride, Padding and CeilMode
#include "lamina/layers/conv/pooling_1d.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<MaxPool1d<3, Stride<1>, SamePadding>, Shape<3, 8>> model; }
