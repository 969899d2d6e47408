// Decides which worker gets which batch of an epoch, and which gradients are fresh enough to use.
//
// A gradient's staleness is the number of updates since its weights were sent. Once that passes the
// bound, its batch goes to another worker, so nobody waits for a slow one and no batch is lost.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class Dispatcher {
 public:
  struct Job {
    int worker;
    Index batch;
  };

  // The workers are numbered from 1.
  Dispatcher(Range batches, int workers, Index staleness)
      : fresh_(batches), staleness_(staleness), desks_(to_size(workers) + 1) {
    for (int worker = 1; worker <= workers; ++worker) idle_.push_back(worker);
  }

  // More jobs at once than the bound allows would only make some of them stale.
  std::optional<Job> next_job() {
    if (idle_.empty() || count(Status::working) > staleness_) return {};
    if (returned_.empty() && fresh_.size() == 0) return {};
    const Job job{.worker = idle_.front(),
                  .batch = returned_.empty() ? fresh_.begin++ : returned_.front()};
    idle_.pop_front();
    if (!returned_.empty()) returned_.pop_front();
    desks_[to_size(job.worker)] = {.status = Status::working, .batch = job.batch};
    return job;
  }

  // The batches that are used are then still the first ones, with no gap.
  void start_no_more() { fresh_.end = fresh_.begin; }

  // Whether any worker has a gradient to hand in.
  bool busy() const { return idle_.size() + 1 < desks_.size(); }

  // Returns the worker's batch if its gradient is to be used, which counts as an update.
  std::optional<Index> hand_in(int worker) {
    const Desk desk = std::exchange(desks_[to_size(worker)], {});
    idle_.push_back(worker);
    if (desk.status == Status::overdue) return {};
    for (Desk& other : desks_) {
      if (other.status != Status::working || ++other.staleness <= staleness_) continue;
      other.status = Status::overdue;
      returned_.push_back(other.batch);
    }
    return desk.batch;
  }

 private:
  enum class Status : std::uint8_t { idle, working, overdue };

  struct Desk {
    Status status = Status::idle;
    Index batch = 0;
    Index staleness = 0;
  };

  Index count(Status status) const {
    return std::count_if(desks_.begin(), desks_.end(),
                         [&](const Desk& desk) { return desk.status == status; });
  }

  Range fresh_;
  Index staleness_;
  std::vector<Desk> desks_;  // by worker
  std::deque<int> idle_;
  std::deque<Index> returned_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
