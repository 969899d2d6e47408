// error: fixed_point_needs_other_layers
// error: Doubled
#include "lamina/lamina.hpp"

using namespace lamina;

struct Doubled {
  static auto forward(auto x) { return 2 * x; }
};

int main() {
  const Model<Sequential<Linear<4>, Doubled>, Shape<7>, Cpu, Fixed<16, 8>> model;
  model.predict(Batch<Shape<7>, Cpu, Fixed<16, 8>>(1));
}
