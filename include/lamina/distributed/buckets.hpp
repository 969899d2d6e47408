// Cuts the flat gradients into the pieces that are sent during the backward pass.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct Bucket {
  Range elements;
  std::size_t ready;  // after this many operations of the backward pass
};

// In the order that they are ready, which is the same on every rank. A bucket takes neighbouring
// tensors until it has `bytes`, and is cut evenly if one of them makes it several times that.
LAMINA_LAZY std::vector<Bucket> buckets_of(const PlanSet& plans, std::size_t bytes) {
  const std::vector<TensorInfo>& entries = plans.graph.directory.entries;
  const std::vector<std::size_t> ready = gradients_ready(plans);
  const std::size_t width = size_of(plans.graph.scalar);
  const auto full = static_cast<Index>((std::max)(bytes, alignment) / width);
  std::vector<Bucket> buckets;
  Bucket open{};
  const auto close = [&] {
    const Index size = open.elements.size();
    for (Index count = size > full ? size / full : Index{size > 0}, i = 0; i < count; ++i) {
      const auto [begin, end] = share_of(size, i, count);
      buckets.push_back({{open.elements.begin + begin, open.elements.begin + end}, open.ready});
    }
    open = {};
  };
  for (std::size_t i = entries.size(); i-- > 0;) {
    const TensorInfo& entry = entries[i];
    if (!entry.trained()) continue;
    if (entry.frozen || open.elements.size() >= full) close();
    if (entry.frozen) continue;
    const auto begin = static_cast<Index>(entry.offset / width);
    if (open.elements.size() == 0) open.elements.end = begin + entry.size();
    open.elements.begin = begin;
    open.ready = (std::max)(open.ready, ready[i]);
  }
  close();
  std::sort(buckets.begin(), buckets.end(), [](const Bucket& a, const Bucket& b) {
    return a.ready != b.ready ? a.ready < b.ready : a.elements.begin > b.elements.begin;
  });
  return buckets;
}

}  // namespace lamina::inline LAMINA_ISA::detail
