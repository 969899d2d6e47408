// Networks with every kind of convolution. tests/interop/cases/convolution.py has them in PyTorch.
#pragma once

#include "lamina/layers/conv/pooling_1d.hpp"
#include "lamina/layers/conv/transposed_convolution.hpp"
#include "support/models.hpp"

namespace convolution_networks {

using namespace lamina;

using Picture = Shape<4, 7, 9>;
using Separable =
    Sequential<Conv2d<8, 3, Stride<2>, Padding<1>, Groups<4>, NoBias>, BatchNorm2d<>,
               Conv2d<8, Extent{2, 4}, SamePadding, Dilation<Extent{3, 1}>, Groups<8>>, Tanh,
               Conv2d<6, 2, Stride<Extent{1, 2}>, Padding<Extent{0, 1}>, Dilation<2>, Groups<2>>,
               BatchNorm2d<>>;

using Signal = Shape<3, 26>;
using Sequence =
    Sequential<Conv1d<4, 4, SamePadding>, BatchNorm1d<>, MaxPool1d<3, Stride<2>, CeilMode>,
               Conv1d<6, 3, Stride<2>, Padding<2>, Dilation<3>, Groups<2>, NoBias>, Tanh,
               AvgPool1d<3, Stride<2>, Padding<1>, CeilMode>, AdaptiveAvgPool1d<3>>;

using Code = Shape<4, 2, 3>;
using Decoder = Sequential<
    ConvTranspose2d<4, Extent{3, 2}, Stride<2>, Padding<Extent{1, 0}>, OutputPadding<Extent{1, 0}>>,
    BatchNorm2d<>, Tanh,
    ConvTranspose2d<6, 2, Padding<1>, OutputPadding<Extent{0, 2}>, Dilation<Extent{1, 3}>,
                    Groups<2>>,
    ConvTranspose2d<3, Extent{4, 1}, Stride<Extent{2, 1}>, Padding<Extent{1, 2}>, Groups<3>,
                    NoBias>>;

}  // namespace convolution_networks
