// error: a convolution needs a weight whose axis 1
// shows: Shape<-1, 3, 5, 5>
// shows: Shape<8, 4, 3, 3>
// shows: traced_conv_channels.cpp:14
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"

using namespace lamina;

struct Net {
  static auto forward(auto x) {
    auto y = conv2d<Padding<1>>(x, parameter<"w", Shape<8, 4, 3, 3>>(Normal{}));
    return mean<2, 3>(y);
  }
};

int main() { const Model<Net, Shape<3, 5, 5>> model; }
