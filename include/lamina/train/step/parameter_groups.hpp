// Which settings, and which count of updates, apply to each part of the flat parameters.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class ParameterGroups {
 public:
  // What one tensor has been through.
  struct Counts {
    Index missed = 0;       // updates that went by while it was frozen
    Index state_since = 0;  // the first update that used its state, from 1, or 0 if none has
  };

  // Parameters that one rule updates. Group 0 has those that no pattern chose.
  struct UpdateGroup {
    std::size_t group = 0;
    Index missed = 0;
    bool has_state = false;  // whether a rule has been given their state
    std::vector<Range> ranges{};
    std::vector<std::size_t> entries{};
  };

  // Returns the pattern's group, which is new if the pattern is.
  std::size_t group_of(std::string_view pattern, const std::vector<TensorInfo>& entries) {
    const auto known = std::find(patterns_.begin(), patterns_.end(), pattern);
    if (known != patterns_.end()) return to_size(known - patterns_.begin()) + 1;
    if (std::none_of(entries.begin(), entries.end(), [&](const TensorInfo& entry) {
          return entry.trained() && matches(pattern, entry.name);
        })) {
      fail("no parameter of the model matches \"", pattern, '"');
    }
    patterns_.emplace_back(pattern);
    stale_ = true;
    return patterns_.size();
  }

  // `updates` have been made so far.
  const std::vector<UpdateGroup>& update_groups(const std::shared_ptr<const PlanSet>& plans,
                                                Index updates) {
    if (stale_ || plans != plans_ || last_start_ > updates) arrange(plans, updates);
    return update_groups_;
  }

  // Notes that this update is the first to use the state of one of `cohorts`. That is forgotten if
  // the update turns out not to count.
  void start_state(const UpdateGroup& update_group, Index update) {
    update_groups_[to_size(&update_group - update_groups_.data())].has_state = true;
    for (const std::size_t entry : update_group.entries) counts_[entry].state_since = update;
    last_start_ = update;
  }

  const std::vector<std::string>& patterns() const { return patterns_; }

  // By entry.
  std::vector<Counts>& counts(const std::shared_ptr<const PlanSet>& plans, Index updates) {
    arrange(plans, updates);
    stale_ = true;  // the caller may change them
    return counts_;
  }

 private:
  void arrange(const std::shared_ptr<const PlanSet>& plans, Index updates) {
    const std::vector<TensorInfo>& entries = plans->graph.directory.entries;
    const std::vector<std::size_t> ready = gradients_ready(*plans);
    counts_.resize(entries.size());
    update_groups_.clear();
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (plans_ != nullptr && plans_->graph.directory.entries[i].frozen) {
        counts_[i].missed += updates - arranged_at_;
      }
      if (counts_[i].state_since > updates) counts_[i].state_since = 0;
      if (entries[i].trained() && !entries[i].frozen && ready[i] > 0) enrol(entries[i], i);
    }
    plans_ = plans;
    arranged_at_ = updates;
    last_start_ = (std::min)(last_start_, updates);
    stale_ = false;
  }

  // A tensor's range has the gap after it, so that neighbours join into one.
  void enrol(const TensorInfo& entry, std::size_t number) {
    const Index missed = counts_[number].missed;
    const bool has_state = counts_[number].state_since > 0;
    std::size_t group = patterns_.size();
    while (group > 0 && !matches(patterns_[group - 1], entry.name)) --group;
    auto update_group =
        std::find_if(update_groups_.begin(), update_groups_.end(), [&](const UpdateGroup& one) {
          return one.group == group && one.missed == missed && one.has_state == has_state;
        });
    if (update_group == update_groups_.end())
      update_group = update_groups_.insert(update_group, {group, missed, has_state});
    update_group->entries.push_back(number);
    const auto begin = static_cast<Index>(entry.offset / size_of(entry.type));
    const auto end = begin + static_cast<Index>(aligned(entry.bytes()) / size_of(entry.type));
    if (update_group->ranges.empty() || update_group->ranges.back().end != begin) {
      update_group->ranges.push_back({.begin = begin, .end = begin});
    }
    update_group->ranges.back().end = end;
  }

  std::vector<std::string> patterns_;  // of the groups from 1 on
  std::vector<UpdateGroup> update_groups_;
  std::vector<Counts> counts_;  // by entry
  Index last_start_ = 0;        // no `state_since` is later
  std::shared_ptr<const PlanSet> plans_;
  Index arranged_at_ = 0;
  bool stale_ = true;
};

}  // namespace lamina::inline LAMINA_ISA::detail
