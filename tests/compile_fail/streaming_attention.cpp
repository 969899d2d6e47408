// error: streaming_needs_layers_that_take_one_step
// error: "MultiheadAttention"
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  const Model<Sequential<GRU<4>, MultiheadAttention<2>>, Shape<5, 4>> model;
  const Predictor predictor{model, Streaming{}};
}
