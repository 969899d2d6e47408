// error: call count_parameters(model)
// shows: Gate
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Gate {
  static auto forward(auto x) { return x * layer<"fc", Linear<3>>(x); }
};

int main() { return Model<Gate, Shape<3>>::parameter_count > 0 ? 0 : 1; }
