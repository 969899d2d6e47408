// error: the shapes do not broadcast
// shows: Shape<-1, 3>
// shows: Shape<-1, 4>
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/arithmetic.hpp"

using namespace lamina;

struct Mistaken {
  static auto forward(auto x) { return std::tuple{x, x - layer<"fc", Linear<4>>(x)}; }
};

int main() {
  const Model<Mistaken, Shape<3>> model;
  const auto [first, second] = model.predict(Batch<Shape<3>>(1));
}
