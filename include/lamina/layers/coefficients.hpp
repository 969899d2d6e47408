// Defines the options `Alpha` and `Beta`, which several families of layers share. They are named
// after the letters in PyTorch's formulas.
#pragma once

#include "lamina/layers/options.hpp"

namespace lamina {

/// Sets the coefficient that a layer's formula calls alpha.
template <detail::Real Value>
struct Alpha : detail::Option<detail::OptionKind::alpha, Value> {};

/// Sets the coefficient that a layer's formula calls beta.
template <detail::Real Value>
struct Beta : detail::Option<detail::OptionKind::beta, Value> {};

}  // namespace lamina
