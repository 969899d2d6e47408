// A tensor's elements in a form that Catch2 compares and prints.
#pragma once

#include <vector>

#include "lamina/core/tensor.hpp"

namespace support {

using Elements = std::vector<double>;

template <lamina::concepts::Tensor X>
Elements elements(const X& x) {
  if (x.size() == 0) return {};
  const auto on_host = x.template to<lamina::Cpu>();
  return Elements(on_host.begin(), on_host.end());
}

}  // namespace support
