// error: layer_with_state needs real states of (batch, layers * directions, hidden)
// shows: Shape<2, 3>
#include "lamina/layers/recurrent.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_with_state.hpp"

using namespace lamina;

struct Resumed {
  static auto forward(auto x) { return layer_with_state<"gru", GRU<3>>(x, x); }
};

int main() { const Model<Resumed, Shape<2, 3>> model; }
