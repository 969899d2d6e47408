// error: Model needs a batch that is all on its own device or on the CPU
#include "lamina/lamina.hpp"

using namespace lamina;

int main() { Model<Linear<3>, Shape<4>>{}.predict(Batch<Shape<4>, Cuda>(2)); }
