// error: scaled_dot_product_attention needs static numbers of heads
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/attention.hpp"
#include "lamina/trace/functions/parts.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto q) {
    const auto k = slice<1, 0, 2>(q);
    return scaled_dot_product_attention(q, k, k);
  }
};

int main() { const Model<Net, Shape<3, 5, 4>> model; }
