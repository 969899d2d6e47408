// Provides the conversions for saving and loading a fixed-point model. Files hold its weights as
// floating-point numbers, so that they can be exchanged with any other model of the same network.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

#include "lamina/core/fixed.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns a copy of an array of `From`, with each element converted to `To`.
template <concepts::Element To, concepts::Element From>
Storage<Cpu> converted_elements(const Storage<Cpu>& from) {
  const std::size_t count = from.bytes() / sizeof(From);
  Storage<Cpu> to{count * sizeof(To)};
  for (std::size_t i = 0; i < count; ++i) to.as<To>()[i] = static_cast<To>(from.as<From>()[i]);
  return to;
}

// This is the narrowest floating-point type that holds every value of the fixed-point type T
// exactly.
template <FixedPoint T>
using ExactReal = std::conditional_t<(T::word_bits > 25), double, float>;

// Throws if a loaded tensor has a NaN or an infinity. A finite weight that is too large saturates,
// as any fixed-point number does. A weight that is not finite is the sign of a failed training run,
// which converting it to zero or to a limit would hide.
LAMINA_LAZY void require_finite(const std::string& file, const TensorInfo& entry,
                                const std::vector<double>& values) {
  for (const double value : values) {
    if (!std::isfinite(value)) {
      fail(file, ": ", in_quotes(entry.name), " has the value ", value,
           ", which Fixed cannot hold");
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
