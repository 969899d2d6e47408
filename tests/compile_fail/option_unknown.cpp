// error: Linear takes no option but NoBias
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Linear<8, Stride<2>>, Shape<3>> model; }
