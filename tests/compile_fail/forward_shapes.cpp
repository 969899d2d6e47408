// error: the shapes do not broadcast
// shows: Shape<-1, 8>
// shows: Shape<-1, 4>
// shows: forward_shapes.cpp:17:
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Mistaken {
  static auto forward(auto x) {
    auto y = layer<"a", Linear<4>>(x);
    auto z = x + y;
    return layer<"b", Linear<z.shape[1] / 2>>(z * z);
  }
};

int main() {
  const Model<Sequential<Linear<8>, Sequential<ReLU, Mistaken>, Linear<2>>, Shape<3>> model;
}
