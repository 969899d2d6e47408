// error: an earlier layer changed the steps that the lengths or the mask describe
// shows: GRU<2>
// shows: Shape<4, 4>
#include "lamina/layers/conv/pooling_1d.hpp"
#include "lamina/layers/recurrent.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

using In = Inputs<Named<"x", Shape<8, 3>>, Named<"lengths", Of<std::int64_t, Shape<>>>>;
using Net = Sequential<LSTM<4>, Permute<2, 1>, MaxPool1d<2>, Permute<2, 1>, GRU<2>>;

int main() { const Model<Net, In> model; }
