// error: split needs positive sizes that add up
// shows: Shape<-1, 6>
// shows: traced_split_sizes.cpp:13
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto x) {
    auto [a, b] = split<1, 2, 3>(x);
    return cat<1>(b, a);
  }
};

int main() { const Model<Net, Shape<6>> model; }
