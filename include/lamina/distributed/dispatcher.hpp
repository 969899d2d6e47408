// Implements the scheduler of the parameter server (mpi/parameter_server.hpp). It does no
// communication itself.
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

// Decides which worker gets which batch of an epoch, and which gradients are recent enough to use.
//
// A gradient's staleness is the number of updates that the server has made since it sent the
// weights to the worker. Once the staleness exceeds the limit, that gradient will be discarded and
// its batch is queued again. Training therefore goes on without a slow worker, and no batch is
// lost.
class Dispatcher {
 public:
  struct Job {
    int worker;
    Index batch;
  };

  // The workers are numbered from 1 to `workers`, because rank 0 is the server.
  Dispatcher(Range batches, int workers, Index max_staleness)
      : unassigned_(batches), max_staleness_(max_staleness), workers_(to_size(workers) + 1) {
    for (int worker = 1; worker <= workers; ++worker) idle_.push_back(worker);
  }

  // Assigns a batch to an idle worker, or returns nothing if no job can start yet. At most
  // `max_staleness + 1` jobs count as running at once, since any more would only become stale.
  std::optional<Job> next_job() {
    if (idle_.empty() || count(Activity::working) > max_staleness_) return {};
    if (requeued_.empty() && unassigned_.size() == 0) return {};
    const Job job{.worker = idle_.front(),
                  .batch = requeued_.empty() ? unassigned_.begin++ : requeued_.front()};
    idle_.pop_front();
    if (!requeued_.empty()) requeued_.pop_front();
    workers_[to_size(job.worker)] = {.activity = Activity::working, .batch = job.batch};
    return job;
  }

  // Drops the batches that have never been assigned. Requeued batches still run, so the batches
  // that have been trained on remain a prefix of the epoch, from which a checkpoint can resume.
  void start_no_more() { unassigned_.end = unassigned_.begin; }

  // Returns whether any worker has yet to send back a gradient, even a stale one.
  bool busy() const { return idle_.size() + 1 < workers_.size(); }

  // Records that a worker has sent its gradient. Returns the batch if the gradient is to be used,
  // which counts as one update, or nothing if it is too stale.
  std::optional<Index> finish_job(int worker) {
    const WorkerState state = std::exchange(workers_[to_size(worker)], {});
    idle_.push_back(worker);
    if (state.activity == Activity::stale) return {};
    for (WorkerState& other : workers_) {
      if (other.activity != Activity::working || ++other.staleness <= max_staleness_) continue;
      other.activity = Activity::stale;
      requeued_.push_back(other.batch);
    }
    return state.batch;
  }

 private:
  enum class Activity : std::uint8_t { idle, working, stale };

  struct WorkerState {
    Activity activity = Activity::idle;
    Index batch = 0;
    Index staleness = 0;
  };

  Index count(Activity activity) const {
    return std::count_if(workers_.begin(), workers_.end(),
                         [&](const WorkerState& state) { return state.activity == activity; });
  }

  Range unassigned_;
  Index max_staleness_;
  // `workers_` is indexed by the worker's number, so element 0 is unused.
  std::vector<WorkerState> workers_;
  std::deque<int> idle_;
  std::deque<Index> requeued_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
