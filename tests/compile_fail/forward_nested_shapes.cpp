// error: the shapes do not broadcast
// shows: Shape<-1, 8>
// shows: Shape<4>
// shows: forward_nested_shapes.cpp:16:
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Inner {
  static auto forward(auto x) {
    x = x * parameter<"gain", Shape<4>>(Constant{1});
    return x;
  }
};

struct Mistaken {
  static auto forward(auto x) { return x + layer<"inner", Repeat<2, Inner>>(x); }
};

int main() {
  const Model<Sequential<Linear<8>, Sequential<ReLU, Mistaken>, Linear<2>>, Shape<3>> model;
}
