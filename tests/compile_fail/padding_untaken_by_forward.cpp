// error: lengths or a mask need a layer that takes them
#include "lamina/lamina.hpp"

using namespace lamina;

struct Doubled {
  static auto forward(auto x) { return 2 * x; }
};

using In = Inputs<Named<"x", Shape<5, 4>>, Named<"lengths", Of<std::int64_t, Shape<>>>>;

int main() { const Model<Sequential<Linear<4>, Doubled>, In> model; }
