// The network that lenet.cpp trains, and whose weights fixed_point.cpp reads.
#pragma once

#include <lamina/lamina.hpp>

namespace example {

using LeNet = lamina::Sequential<lamina::Conv2d<16, 5>, lamina::ReLU, lamina::MaxPool2d<2>,
                                 lamina::Conv2d<32, 5, lamina::Padding<2>>, lamina::ReLU,
                                 lamina::MaxPool2d<3>, lamina::Flatten, lamina::Linear<10>>;

}  // namespace example
