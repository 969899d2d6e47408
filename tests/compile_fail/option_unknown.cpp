// error: Linear takes no option but NoBias
#include "lamina/layers/layers.hpp"
#include "lamina/model/composition.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Linear<8, Stride<2>>, Shape<3>> model; }
