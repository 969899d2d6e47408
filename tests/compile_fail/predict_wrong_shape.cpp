// error: Model needs a batch of samples with its Input's shape and element type
// shows: Shape<4>
// shows: Shape<5>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { Model<Linear<2>, Shape<4>>{}.predict(Batch<Shape<5>>(3)); }
