// Keeps the ranks' buffers equal. As in PyTorch, a buffer is model state that is not trained, such
// as a batch norm's running mean.
//
// After a step, every rank changes each element by the mean of all the ranks' changes, weighted by
// their numbers of samples. A running mean then has exactly the value that the whole batch would
// have given it. The caller runs `append_changes`, all-reduces the result and runs `apply_changes`.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Calls visit(element, its earlier value) for each element of each buffer. `now` and `before` are
// host copies of the model's buffer memory after and before the step.
template <concepts::Scalar T>
void for_each_buffer_element(const std::vector<TensorInfo>& entries, std::byte* now,
                             const std::byte* before, const auto& visit) {
  const auto visit_tensor = [&]<class E>(const TensorInfo& entry, E /*kind*/) {
    auto* values = reinterpret_cast<E*>(now + entry.offset);
    const auto* earlier = reinterpret_cast<const E*>(before + entry.offset);
    for (Index i = 0, size = entry.size(); i < size; ++i) visit(values[i], earlier[i]);
  };
  for (const TensorInfo& entry : entries) {
    if (entry.trained()) continue;
    entry.type == DType::i64 ? visit_tensor(entry, std::int64_t{}) : visit_tensor(entry, T{});
  }
}

template <class E>
LAMINA_HOST_DEVICE double weighted_change(E value, E earlier, double weight) {
  // An infinity that has not changed must give 0, where subtracting would give NaN.
  if (value == earlier) return 0;
  return weight * (static_cast<double>(value) - static_cast<double>(earlier));
}

// An integer counter is rounded up, so that it advances if it advanced on any rank.
template <class E>
LAMINA_HOST_DEVICE E with_change(E earlier, double change) {
  if constexpr (std::integral<E>) {
    return earlier + static_cast<E>(std::ceil(change));
  } else {
    return static_cast<E>(static_cast<double>(earlier) + change);
  }
}

// Appends the change of each element, multiplied by `weight`, to `changes`.
template <concepts::Scalar T>
void append_changes(const std::vector<TensorInfo>& entries, std::byte* now, const std::byte* before,
                    double weight, std::vector<double>& changes) {
  for_each_buffer_element<T>(entries, now, before, [&](auto value, auto earlier) {
    changes.push_back(weighted_change(value, earlier, weight));
  });
}

// Sets each element to its earlier value plus its entry in `sums` divided by `total_weight`.
template <concepts::Scalar T>
void apply_changes(const std::vector<TensorInfo>& entries, std::byte* now, const std::byte* before,
                   double total_weight, const double* sums) {
  for_each_buffer_element<T>(entries, now, before, [&](auto& value, auto earlier) {
    value = with_change(earlier, *sums++ / total_weight);
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
