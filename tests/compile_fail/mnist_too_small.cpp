// error: load_mnist needs a shape of (channels, height, width), of 28 by 28 or more
// shows: Shape<1, 24, 24>
#include "lamina/io/images/mnist.hpp"

int main() { lamina::load_mnist<lamina::Shape<1, 24, 24>>("data"); }
