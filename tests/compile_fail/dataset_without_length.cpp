// error: a data set with a dynamic extent needs length(index), or lengths(index)
// shows: Signals
#include "lamina/data/tensor_dataset.hpp"

using namespace lamina;

struct Signals {
  using Input = Shape<dynamic>;
  using Target = Shape<1>;

  static Index size() { return 1; }
  static void read(const auto& /*sample*/) {}
};

int main() { to_tensors(Signals{}); }
