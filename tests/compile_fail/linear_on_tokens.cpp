// error: this layer needs another number of inputs, or another element type
// shows: Linear<4>
#include "lamina/layers/layers.hpp"
#include "lamina/model/composition.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Linear<4>, Of<std::int64_t, Shape<7>>> model; }
