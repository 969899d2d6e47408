// error: streaming_needs_layers_that_take_one_step
// error: "Doubled"
#include "lamina/lamina.hpp"

using namespace lamina;

struct Doubled {
  static auto forward(auto x) { return 2 * x; }
};

int main() {
  const Model<Sequential<GRU<4>, Doubled>, Shape<5, 4>> model;
  const Predictor predictor{model, Streaming{}};
}
