// The code of docs/fixed_point.md.
#include <iostream>
#include <lamina/lamina.hpp>

namespace manual::fixed_point {
using namespace lamina;

using Net = Sequential<Flatten, Linear<10>>;
using Q = Fixed<20, 12>;  // from -128 to just under 128, in steps of 1/4096

void predict(const Batch<Shape<1, 28, 28>>& images) {
  Model<Net, Shape<1, 28, 28>, Cpu, Q> model;
  load(model, "trained.safetensors");  // the weights of a model of float

  const OverflowCounter overflows;
  const Labels classes = argmax<1>(model.predict(cast<Q>(images)));
  std::cout << overflows.count() << " results did not fit\n";
}

}  // namespace manual::fixed_point
