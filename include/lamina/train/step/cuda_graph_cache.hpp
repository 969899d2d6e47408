// Stores the CUDA graphs that a `CudaGraphStepper` has captured.
//
// A capture costs more than a step that is launched directly, and it pays only if the graph is then
// replayed. If almost every batch has a new length, few graphs are. So captures are rationed: each
// one spends credit, which replays earn back quickly and other steps slowly.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lamina/backend/timeline.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Keeps a graph for each of the keys that were used last. A key holds everything that a graph
// depends on.
template <Asynchronous D, std::equality_comparable Key>
class CudaGraphCache {
 public:
  // Queues the device's part of `work`. The first time that a key is seen, `work` runs directly,
  // since it may allocate and a capture may not. The second time it is captured, if there is
  // credit, and from then on the graph is replayed.
  //
  // Other keys may have changed the layout of the memory in between, so a call of `reserve` comes
  // before the capture. `current_key` is a function because the key holds addresses, which `work`
  // and `reserve` may change.
  //
  // together(decide) calls `decide`, and returns the bits of its result that are set on every rank.
  // The ranks of a distributed step therefore use the same entries, and capture at the same steps.
  void run(const std::invocable auto& current_key, const std::invocable auto& reserve,
           const std::invocable auto& work, const auto& together) {
    const std::uint64_t found = together([&] { return matches(current_key()); });
    Entry* entry = found != 0 ? &entries_[to_size(std::countr_zero(found))] : nullptr;
    if (entry != nullptr && !entry->graph && credit_ >= capture_cost) {
      const std::uint64_t still_matches = together([&] {
        reserve();
        return std::uint64_t{entry->key == current_key()};
      });
      if (still_matches != 0) {
        together([&] {
          entry->graph.emplace(work);
          return std::uint64_t{0};
        });
        credit_ -= capture_cost;
      } else {
        entry = nullptr;
      }
    }
    const bool replays = entry != nullptr && entry->graph;
    if (replays) {
      entry->graph->replay();
    } else {
      work();
    }
    if (entry == nullptr) entry = &add(current_key());
    entry->last_use = ++steps_;
    credit_ = (std::min)(most_credit, credit_ + (replays ? replay_credit : 1));
  }

  // All ranks must call this together.
  void clear() {
    entries_.clear();
    credit_ = most_credit;
  }

 private:
  static constexpr std::size_t capacity = 64;
  // Credit is counted in steps that were launched directly. A capture takes 256 of those to earn,
  // or 4 replays.
  static constexpr Index capture_cost = 256;
  static constexpr Index replay_credit = 64;
  static constexpr Index most_credit = 16 * capture_cost;

  struct Entry {
    Key key{};
    std::optional<typename Timeline<D>::Graph> graph{};
    Index last_use = 0;
  };

  // Returns a bit for each entry, which is set if that entry has this key.
  std::uint64_t matches(const Key& key) const {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      bits |= std::uint64_t{entries_[i].key == key} << i;
    }
    return bits;
  }

  // Once the cache is full, a new key takes over the entry that has been unused for longest.
  Entry& add(const Key& key) {
    if (entries_.size() < capacity) entries_.emplace_back();
    Entry& entry =
        *std::min_element(entries_.begin(), entries_.end(),
                          [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; });
    entry.graph.reset();
    entry.key = key;
    return entry;
  }

  std::vector<Entry> entries_;
  Index steps_ = 0;
  Index credit_ = most_credit;
};

}  // namespace lamina::inline LAMINA_ISA::detail
