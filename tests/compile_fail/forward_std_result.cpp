// error: call Lamina's function
// shows: forward_std_result.cpp:15:
#include <cmath>

#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Mistaken {
  static auto forward(auto x) { return std::sin(x); }
};

int main() {
  const Model<Sequential<Linear<8>, Sequential<ReLU, Mistaken>, Linear<2>>, Shape<3>> model;
}
