// error: with the batch on axis 0
// shows: Shape<4>
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Mistaken {
  static auto forward(auto /*x*/) { return parameter<"gain", Shape<4>>(Constant{1}); }
};

int main() {
  const Model<Sequential<Linear<8>, Sequential<ReLU, Mistaken>, Linear<2>>, Shape<3>> model;
}
