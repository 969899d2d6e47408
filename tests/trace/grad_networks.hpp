// Between them, these networks have every built-in layer that `grad` can differentiate through.
// tests/interop/cases/grad.py has the same networks in PyTorch.
#pragma once

#include <cstdint>

#include "lamina/layers/layers.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/graph.hpp"
#include "lamina/network/transformer.hpp"

namespace grad_networks {

using namespace lamina;

using Rows = Shape<3, 5>;
using Dense =
    Graph<Node<"fc", Linear<4>>, Node<"a", Sequential<Tanh, ELU<Alpha<0.5>>>>,
          Node<"b", Sequential<GELU<>, Sigmoid>, "fc">,
          Node<"c", Sequential<GELU<ApproximateTanh>, SiLU, LeakyReLU<0.2>>, "fc">,
          Node<"d", Sequential<Softplus<Beta<2>, LinearAbove<1.5>>, Softmax<Dim<1>>>, "fc">,
          Node<"product", Multiply, "a", "b", "c">, Node<"sum", Add, "product", "d", "a">,
          Node<"back", Transposed<"fc">>, Node<"e", Sequential<ReLU, LogSoftmax<>>, "fc">,
          Node<"joined", Concat<Dim<-1>>, "back", "e">,
          Node<"head", Sequential<Permute<2, 1>, Flatten, Linear<2, NoBias>>>>;

using Picture = Shape<4, 5, 6>;
using Images = Sequential<
    Conv2d<4, 3, Padding<1>, Groups<2>>, Tanh, MaxPool2d<3, Stride<2>, Padding<1>, CeilMode>,
    ConvTranspose2d<2, 3, Stride<2>, OutputPadding<1>>,
    AvgPool2d<3, Stride<2>, Padding<1>, CeilMode>, Upsample<2, BilinearMode>, AdaptiveAvgPool2d<4>,
    Upsample<2, BilinearMode, AlignCorners>, MaxPool2d<2>, Upsample<Extent{1, 2}>,
    LocallyConnected2d<3, 3, Stride<2>, Padding<1>>, AvgPool2d<2>>;

using Signal = Shape<2, 9>;
using Signals = Graph<Node<"conv", Conv1d<3, 2, SamePadding, Dilation<3>>>, Node<"bend", Tanh>,
                      Node<"back", Transposed<"conv">>,
                      Node<"pools", Sequential<MaxPool1d<2, Stride<1>>, Upsample<3>,
                                               AvgPool1d<4, Padding<2>>, AdaptiveAvgPool1d<3>>>>;

using Norms = Sequential<Standardize<>, BatchNorm2d<>, Tanh, GroupNorm<2, Eps<0.5>>,
                         LocalResponseNorm<2, Alpha<0.5>>,
                         LocalResponseNorm<3, WithinMap, Alpha<2>, Beta<0.5>, Offset<2>>,
                         LayerNorm<Dim<2>, Eps<0.25>>, Flatten, Linear<3>, BatchNorm1d<Eps<0.5>>>;

using Sequence = Shape<5, 6>;
using PaddedSequence = Inputs<Named<"x", Sequence>, Named<"padding", Of<std::uint8_t, Shape<5>>>>;
template <class Rate>
using Encoder =
    Sequential<PositionEmbedding<>, TransformerEncoderLayer<2, 5, Causal, Rate, Eps<0.5>>>;

}  // namespace grad_networks
