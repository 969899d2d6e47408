// What the pytorch_*_test.cpp files share. Each name in them is a case of
// tests/interop/cases/losses.py, which holds the same loss in PyTorch.
#pragma once

#include <vector>

#include "lamina/layers/linear.hpp"
#include "lamina/losses/losses.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace loss_cases {

using namespace lamina;

using Row = Shape<19>;

// 0.25, 0.375, 0.5 and so on.
inline std::vector<double> rising(int count) {
  std::vector<double> weights(detail::to_size(count));
  for (int i = 0; i < count; ++i) weights[detail::to_size(i)] = (2 + i) / 8.0;
  return weights;
}

}  // namespace loss_cases
