// error: lengths or a mask need a layer that takes them
// shows: Shape<8>
#include "lamina/layers/linear.hpp"
#include "lamina/layers/recurrent.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

using In = Inputs<Named<"x", Shape<8, 3>>, Named<"mask", Of<std::uint8_t, Shape<8>>>>;

int main() { const Model<Sequential<Linear<4>, LSTM<4>>, In> model; }
