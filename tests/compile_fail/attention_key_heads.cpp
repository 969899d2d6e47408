// error: scaled_dot_product_attention needs static numbers of heads
#include "lamina/lamina.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto q) {
    const auto k = slice<1, 0, 2>(q);
    return scaled_dot_product_attention(q, k, k);
  }
};

int main() { const Model<Net, Shape<3, 5, 4>> model; }
