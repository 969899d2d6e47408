// Stores the CUDA graphs that a `CudaGraphStepper` has captured.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <vector>

#include "lamina/backend/timeline.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Keeps a graph for each of the last few keys. A key holds everything that a graph depends on.
template <Asynchronous D, std::equality_comparable Key>
class CudaGraphCache {
 public:
  // Queues the device's part of `work`. The first time that a key is seen, `work` runs directly,
  // since it may allocate and a capture may not. The second time it is captured, and from then on
  // the graph is replayed. `current_key` is a function because the key holds addresses, which the
  // first run may change.
  void run(const std::invocable auto& current_key, const std::invocable auto& work) {
    const Key& key = current_key();
    const auto entry = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const Entry& one) { return one.key == key; });
    if (entry == entries_.end()) {
      work();
      if (entries_.size() == capacity) entries_.erase(entries_.begin());
      entries_.push_back({.key = current_key()});
      return;
    }
    auto& graph = entry->graph;
    (graph ? *graph : graph.emplace(work)).replay();
  }

  void clear() { entries_.clear(); }

 private:
  static constexpr std::size_t capacity = 16;

  struct Entry {
    Key key;
    std::optional<typename Timeline<D>::Graph> graph{};
  };

  std::vector<Entry> entries_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
