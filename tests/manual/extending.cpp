// The first sample of docs/extending.md. The others name the tests that they are in.
#include <lamina/lamina.hpp>

namespace manual::extending {
using namespace lamina;

struct GatedUnit {
  static auto forward(auto x) {
    auto [value, gate] = chunk<-1, 2>(layer<"fc", Linear<2 * x.shape[-1]>>(x));
    return x + parameter<"scale", Shape<>>(Constant{0.1}) * value * sigmoid(gate);
  }
};

const FunctionLoss relative_error{
    [](auto y, auto target) { return abs(y - target) / abs(target); }};

void train(const Batch<Shape<4>>& x) {
  Model<GatedUnit, Shape<4>> model;
  Trainer{model, relative_error, Adam{}}.step(x, x);
}

}  // namespace manual::extending
