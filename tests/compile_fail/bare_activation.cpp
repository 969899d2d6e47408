// error: activation_needs_wrapping_in_ElementwiseLayer<Snake>
#include "lamina/lamina.hpp"

using namespace lamina;

struct Snake {
  auto operator()(auto x) const { return x + pow(sin(x), 2); }
};

int main() { const Model<Sequential<Linear<3>, Snake>, Shape<4>> model; }
