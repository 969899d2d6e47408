// error: streaming_needs_layers_that_take_one_step
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  const Model<Sequential<GRU<4, LastStep>, Reshape<2, 2>, GRU<3>>, Shape<5, 4>> model;
  const Predictor predictor{model, Streaming{}};
}
