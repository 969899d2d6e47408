// error: LocallyConnected2d needs a static shape
#include "lamina/layers/conv/locally_connected.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<LocallyConnected2d<8, 3>, Shape<3, dynamic, 8>> model; }
