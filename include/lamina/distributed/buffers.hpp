// Makes the ranks' buffers agree: each changes by the mean of their changes, weighted by samples.
// A running mean then becomes exactly what the whole batch would have made it.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Calls visit(element, its value before) for each element of each buffer, on the host.
template <concepts::Scalar T>
void for_each_buffered(const std::vector<TensorInfo>& entries, std::byte* now,
                       const std::byte* before, const auto& visit) {
  const auto each = [&]<class E>(const TensorInfo& entry, E /*kind*/) {
    auto* values = reinterpret_cast<E*>(now + entry.offset);
    const auto* earlier = reinterpret_cast<const E*>(before + entry.offset);
    for (Index i = 0, size = entry.size(); i < size; ++i) visit(values[i], earlier[i]);
  };
  for (const TensorInfo& entry : entries) {
    if (entry.trained()) continue;
    entry.type == DType::i64 ? each(entry, std::int64_t{}) : each(entry, T{});
  }
}

template <concepts::Scalar T>
void append_changes(const std::vector<TensorInfo>& entries, std::byte* now, const std::byte* before,
                    double weight, std::vector<double>& numbers) {
  for_each_buffered<T>(entries, now, before, [&](auto value, auto earlier) {
    const bool same = value == earlier;  // even if both are infinite
    numbers.push_back(same ? 0
                           : weight * (static_cast<double>(value) - static_cast<double>(earlier)));
  });
}

// A counter rounds up, so that it counts what any rank did.
template <concepts::Scalar T>
void apply_changes(const std::vector<TensorInfo>& entries, std::byte* now, const std::byte* before,
                   double weight, const double* sums) {
  for_each_buffered<T>(entries, now, before, [&]<class E>(E& value, E earlier) {
    const double change = *sums++ / weight;
    if constexpr (std::integral<E>) {
      value = earlier + static_cast<E>(std::ceil(change));
    } else {
      value = static_cast<E>(static_cast<double>(earlier) + change);
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
