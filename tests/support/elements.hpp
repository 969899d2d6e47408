// A tensor's elements in a form that Catch2 compares and prints.
#pragma once

#include <vector>

#include "lamina/core/tensor.hpp"

namespace support {

using Elements = std::vector<double>;

template <lamina::concepts::Tensor X>
Elements elements(const X& x) {
  return Elements(x.begin(), x.end());
}

}  // namespace support
