// Divides a model's flat parameters into the parts that can be updated by one rule.
//
// A user's parameter groups choose settings by name, as in `trainer.group("*.bias")`. As in
// PyTorch, each tensor also has its own step count, which stands still while it is frozen, and has
// no optimiser state until its first update. Tensors that agree in all three make an `UpdateGroup`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class ParameterGroups {
 public:
  // Each of these has an element for every entry of the model's tensor directory.
  struct Counts {
    // This many updates went by while the tensor was frozen.
    std::vector<Index> missed;
    // This is the first update that used the tensor's state, from 1, or 0 if none has.
    std::vector<Index> state_since;
  };

  struct UpdateGroup {
    // This is the number of the user's group, or 0 for the parameters that match no pattern.
    std::size_t settings = 0;
    Index missed = 0;
    // This is true once an update has used the state of these parameters.
    bool has_state = false;
    // These are the group's elements in the flat parameters, and its tensors in the directory.
    std::vector<Range> ranges{};
    std::vector<std::size_t> entries{};
  };

  // Returns the number of the pattern's group, from 1, and makes that group if the pattern is new.
  // Throws if the pattern matches no parameter.
  LAMINA_LAZY std::size_t group_of(std::string_view pattern,
                                   const std::vector<TensorInfo>& entries) {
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

  const std::vector<std::string>& patterns() const { return patterns_; }

  // Returns the groups of the next update, given how many updates have been made so far.
  LAMINA_LAZY const std::vector<UpdateGroup>& update_groups(
      const std::shared_ptr<const PlanSet>& plans, Index updates) {
    if (stale_ || plans != plans_ || latest_state_start_ > updates) regroup(plans, updates);
    return update_groups_;
  }

  // Notes that this update is the first to use the state of one of the `update_groups`. The note is
  // dropped if a GPU's step turns out not to have made that update.
  LAMINA_LAZY void start_state(const UpdateGroup& group, Index update) {
    update_groups_[to_size(&group - update_groups_.data())].has_state = true;
    for (const std::size_t entry : group.entries) counts_.state_since[entry] = update;
    latest_state_start_ = update;
  }

  // Returns the counts, which the caller may change.
  LAMINA_LAZY Counts& counts(const std::shared_ptr<const PlanSet>& plans, Index updates) {
    regroup(plans, updates);
    stale_ = true;
    return counts_;
  }

 private:
  // Brings the counts up to date, and sorts the tensors that get gradients into groups.
  LAMINA_LAZY void regroup(const std::shared_ptr<const PlanSet>& plans, Index updates) {
    const std::vector<TensorInfo>& entries = plans->graph.directory.entries;
    const std::vector<std::size_t> ready = gradients_ready(*plans);
    if (plans_ == nullptr) {
      counts_.missed = vector_of<Index>(entries.size());
      counts_.state_since = vector_of<Index>(entries.size());
    }
    update_groups_.clear();
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (plans_ != nullptr && plans_->graph.directory.entries[i].frozen) {
        counts_.missed[i] += updates - regrouped_at_;
      }
      if (counts_.state_since[i] > updates) counts_.state_since[i] = 0;
      if (entries[i].trained() && !entries[i].frozen && ready[i] > 0) add_to_group(entries[i], i);
    }
    plans_ = plans;
    regrouped_at_ = updates;
    latest_state_start_ = (std::min)(latest_state_start_, updates);
    stale_ = false;
  }

  // A tensor's range includes the padding after it, so that neighbours join into one range.
  LAMINA_LAZY void add_to_group(const TensorInfo& entry, std::size_t number) {
    const Index missed = counts_.missed[number];
    const bool has_state = counts_.state_since[number] > 0;
    std::size_t settings = patterns_.size();
    while (settings > 0 && !matches(patterns_[settings - 1], entry.name)) --settings;
    UpdateGroup* group = nullptr;
    for (UpdateGroup& one : update_groups_) {
      if (one.settings == settings && one.missed == missed && one.has_state == has_state) {
        group = &one;
      }
    }
    if (group == nullptr) {
      group = &update_groups_.emplace_back(UpdateGroup{settings, missed, has_state});
    }
    push_back(group->entries, number);
    const auto begin = static_cast<Index>(entry.offset / size_of(entry.type));
    const auto end = begin + static_cast<Index>(aligned(entry.bytes()) / size_of(entry.type));
    if (group->ranges.empty() || group->ranges.back().end != begin) {
      group->ranges.push_back({.begin = begin, .end = begin});
    }
    group->ranges.back().end = end;
  }

  // Pattern i belongs to group i + 1.
  std::vector<std::string> patterns_;
  std::vector<UpdateGroup> update_groups_;
  Counts counts_;
  // No tensor's `state_since` is later than this.
  Index latest_state_start_ = 0;
  // These are the plans and the count of updates at the last call of `regroup`.
  std::shared_ptr<const PlanSet> plans_;
  Index regrouped_at_ = 0;
  bool stale_ = true;
};

}  // namespace lamina::inline LAMINA_ISA::detail
