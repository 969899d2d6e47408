// error: predict cannot see inside a traced layer at compile time
// shows: "1.fc"
#include "lamina/lamina.hpp"

using namespace lamina;

struct Head {
  static auto forward(auto x) { return layer<"fc", Linear<2>>(x); }
};

int main() { Model<Sequential<ReLU, Head>, Shape<4>>{}.predict<"1.fc">(Batch<Shape<4>>(1)); }
