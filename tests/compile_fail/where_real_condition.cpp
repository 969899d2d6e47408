// error: where needs a condition of booleans or bytes
// shows: Shape<-1, 3>
// shows: where_real_condition.cpp:9
#include "lamina/lamina.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto x) { return where(x, x, 0) + 1; }
};

int main() { const Model<Net, Shape<3>> model; }
