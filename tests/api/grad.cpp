// Derivatives as values.
#include <lamina/lamina.hpp>

#include "expect.hpp"

namespace api::grad_names {
using namespace lamina;

struct Curvature {
  static auto forward(auto x) {
    const auto y = layer<"net", Sequential<Linear<4>, Tanh>>(x);
    return grad(grad(y, x), x) + detach(x);
  }
};

void derivatives(const Batch<Shape<3>>& x) {
  expect<Batch<Shape<3>>>(Model<Curvature, Shape<3>>{}.predict(x));
  expect<Batch<Shape<3>>>(detach(x));
}

}  // namespace api::grad_names
