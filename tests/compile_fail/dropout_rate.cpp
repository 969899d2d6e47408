// error: Dropout needs a rate from 0 to 1
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Dropout<1.5>, Shape<3>> model; }
