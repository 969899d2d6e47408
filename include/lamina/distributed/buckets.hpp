// Divides a model's flat gradient buffer into buckets, as PyTorch's DistributedDataParallel does.
// Each bucket is all-reduced as soon as the backward pass has finished writing it (see
// mpi/reducer.hpp), so that communication overlaps the rest of the pass.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct Bucket {
  // The bucket covers these elements of the gradient buffer.
  Range elements;
  // The bucket is ready once this many operations of the backward pass have run.
  std::size_t ready;
};

// Returns the buckets in the order in which they become ready. They depend only on the plan and
// on `bytes`, so every rank gets the same list.
//
// A bucket takes adjacent tensors, from the last to the first, until it holds `bytes`. If a large
// tensor makes it twice that size or more, it is split into equal parts. No bucket includes a
// frozen tensor.
LAMINA_LAZY std::vector<Bucket> buckets_of(const PlanSet& plans, std::size_t bytes) {
  const std::vector<TensorInfo>& entries = plans.graph.directory.entries;
  const std::vector<std::size_t> ready = gradients_ready(plans);
  const std::size_t scalar_bytes = size_of(plans.graph.scalar);
  const auto target_size = static_cast<Index>((std::max)(bytes, alignment) / scalar_bytes);
  std::vector<Bucket> buckets;
  Bucket current{};
  const auto finish_bucket = [&] {
    const Index size = current.elements.size();
    for (Index count = size > target_size ? size / target_size : Index{size > 0}, i = 0; i < count;
         ++i) {
      const auto [begin, end] = share_of(size, i, count);
      buckets.push_back(
          {{current.elements.begin + begin, current.elements.begin + end}, current.ready});
    }
    current = {};
  };
  for (std::size_t i = entries.size(); i-- > 0;) {
    const TensorInfo& entry = entries[i];
    if (!entry.trained()) continue;
    if (entry.frozen || current.elements.size() >= target_size) finish_bucket();
    if (entry.frozen) continue;
    const auto begin = static_cast<Index>(entry.offset / scalar_bytes);
    if (current.elements.size() == 0) current.elements.end = begin + entry.size();
    current.elements.begin = begin;
    current.ready = (std::max)(current.ready, ready[i]);
  }
  finish_bucket();
  std::sort(buckets.begin(), buckets.end(), [](const Bucket& a, const Bucket& b) {
    return a.ready != b.ready ? a.ready < b.ready : a.elements.begin > b.elements.begin;
  });
  return buckets;
}

}  // namespace lamina::inline LAMINA_ISA::detail
