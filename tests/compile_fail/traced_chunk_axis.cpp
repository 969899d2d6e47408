// error: this function needs axes that its operand has
// shows: Shape<-1, 6>
// shows: traced_chunk_axis.cpp:10
#include "lamina/lamina.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto x) {
    auto [a, b, c] = chunk<2, 3>(x);
    return a * b + c;
  }
};

int main() { const Model<Net, Shape<6>> model; }
