// error: gather needs an index with as many axes as its input
// shows: Shape<-1, 6>
// shows: Shape<-1>
// shows: traced_gather_rank.cpp:14
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto x) {
    auto [a, b] = chunk<1, 2>(gather<1>(x, argmax<1>(x)));
    return conv1d(a, b);
  }
};

int main() { const Model<Net, Shape<6>> model; }
