// Files hold a fixed-point model's weights as reals, so they go to and from any other model.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "lamina/core/fixed.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Element To, concepts::Element From>
Storage<Cpu> converted_elements(const Storage<Cpu>& from) {
  const std::size_t count = from.bytes() / sizeof(From);
  Storage<Cpu> to{count * sizeof(To)};
  for (std::size_t i = 0; i < count; ++i) to.as<To>()[i] = static_cast<To>(from.as<From>()[i]);
  return to;
}

// The narrowest real that holds every value of T.
template <FixedPoint T>
using ExactReal = std::conditional_t<(T::word_bits > 25), double, float>;

LAMINA_LAZY std::vector<TensorInfo> as_doubles(std::span<const TensorInfo> entries) {
  std::vector<TensorInfo> reals(entries.begin(), entries.end());
  for (TensorInfo& entry : reals) entry.type = DType::f64;
  return reals;
}

// A weight that is too large saturates, as any number does. One that is not finite is a sign of a
// failed run, which a zero or a limit would hide.
LAMINA_LAZY void require_finite(const std::string& file, const TensorInfo& entry,
                                const Storage<Cpu>& doubles) {
  for (const double value : std::span{doubles.as<double>(), to_size(entry.size())}) {
    if (!std::isfinite(value)) {
      fail(file, ": ", in_quotes(entry.name), " has the value ", value,
           ", which Fixed cannot hold");
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
