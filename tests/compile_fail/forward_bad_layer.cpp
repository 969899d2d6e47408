// error: Linear needs one or more output features
// shows: Shape<8>
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Mistaken {
  static auto forward(auto x) { return x + layer<"fc", Linear<x.shape[1] / 16>>(x); }
};

int main() {
  const Model<Sequential<Linear<8>, Sequential<ReLU, Mistaken>, Linear<2>>, Shape<3>> model;
}
