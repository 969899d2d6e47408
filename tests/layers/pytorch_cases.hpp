// What the pytorch_*_test.cpp files share. Each name in them is a case of
// tests/interop/cases/layers.py, which holds the same network in PyTorch.
#pragma once

#include "lamina/layers/layers.hpp"
#include "lamina/network/composition.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace pytorch_cases {

using namespace lamina;

// Compile time grows with the distinct pairs of a layer and a shape, so the cases share these.
using Image = Shape<4, 5, 6>;
using Row = Shape<9>;
using Dense = Linear<9>;
template <class... Options>
using SameConv = Conv2d<4, 3, Padding<1>, Options...>;

template <class L>
using Normalised = Sequential<L, BatchNorm2d<>>;

}  // namespace pytorch_cases
