// Runs a training step of several ranks as one CUDA graph on each, with the all-reduces inside it.
//
// NCCL requires all ranks to capture an operation at the same step, and then to replay the graphs
// of that capture together. So the ranks agree on each decision, and their caches of graphs stay
// alike.
//
// The host waits for each step, so that all ranks learn of a failure in the same call. A failed
// step has changed nothing. It is run again without a graph, which finds the error and its message.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>

#include "lamina/distributed/graph_link.hpp"
#include "lamina/train/step/cuda_graph_stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D, concepts::Scalar T>
class DistributedGraphStepper : public CudaGraphStepper<D, T> {
 public:
  // `link` has a `GraphLink` unless its steps need the host between the start and the update.
  DistributedGraphStepper(OptimizerRunner<D, T>& optimizer, auto& link,
                          std::span<const double> loss_factors)
      : CudaGraphStepper<D, T>(optimizer, link, loss_factors), ranks_(link.graph_link()) {}

  bool is_asynchronous() const override { return false; }

  StepFuture train(const StepInput& input) override {
    if (ranks_ == nullptr) return this->train_without_graph(input);
    const typename Timeline<D>::Lock lock;
    FirstError first_error{input.error};
    bool ready = false;
    first_error.try_run([&] { ready = prepare(input); });
    if (ranks_->agree(ready ? 1 : 0, {}) != 0) {
      if (run(input, first_error)) return {};
      this->graphs_.clear();
    }
    StepInput again = input;
    again.error = first_error.get();
    try {
      return this->train_without_graph(again);
    } catch (...) {
      // A buffer that failed to grow is gone, and could come back smaller at the same address.
      this->graphs_.clear();
      throw;
    }
  }

 private:
  // Queues what comes before the graph. Returns false if this rank's step cannot be captured.
  bool prepare(const StepInput& input) {
    this->model().state.pending_steps.synchronize();
    this->choose_plans(input.losses);
    const bool mixes_samples =
        !input.losses.per_sample || !this->plans_->training.mixes_samples.empty();
    if (!this->can_capture(input) || (mixes_samples && this->is_split(input.shard))) return false;
    this->key_.first_sample = input.shard.micro_batch(0, 0).first_sample;
    this->key_.link_memory = ranks_->prepare(this->plans_);
    StepRules& rules = this->queue_->open();
    this->start(input.batch, rules, this->stage_rules(rules));
    return true;
  }

  // Returns whether the step succeeded, which is the same on all ranks.
  bool run(const StepInput& input, FirstError& first_error) {
    const BoundLosses& losses = input.losses;
    bool all_ranks_throw = false;
    const auto together = [&](const auto& decide) {
      FirstError error;
      std::uint64_t bits = 0;
      error.try_run([&] { bits = decide(); });
      all_ranks_throw = true;
      bits = ranks_->agree(bits, error.get());
      all_ranks_throw = false;
      return bits;
    };
    std::shared_ptr<const StepReport> report;
    try {
      this->graphs_.run([&]() -> const auto& { return this->current_key(losses); },
                        [&] { this->reserve(losses); }, [&] { enqueue_with_ranks(input); },
                        together);
      report = this->queue_->close(this->optimizer_.updates() + 1, input.shard.indices);
    } catch (...) {
      this->graphs_.clear();
      if (all_ranks_throw) throw;
      first_error = FirstError{std::current_exception()};
      ranks_->abandon_step(first_error.get());
      return false;
    }
    ranks_->wait();
    return read_result(*report);
  }

  void enqueue_with_ranks(const StepInput& input) {
    ModelCore<D, T>& core = this->model();
    const ShardContext shard{.first_sample = this->key_.first_sample,
                             .observer = ranks_->begin_step(core.gradients().data())};
    this->enqueue(input.losses, shard, [&](Score* score, const DeviceError* loss_error) {
      ranks_->end_step(ShardResults{input.batch.rows(), score, this->pass_.executor.device_error(),
                                    loss_error, core.state.buffers.data(),
                                    this->pass_.buffers_before.data()});
    });
    // The cache may go on to destroy an old graph, which blocks until the GPU is idle.
    ranks_->wait();
  }

  // Returns whether the step succeeded. Only a step that made an update is counted as one.
  bool read_result(const StepReport& report) {
    FirstError error;
    error.try_run([&] { this->queue_->synchronize(); });
    if (this->queue_->take_skipped_updates() == 0) this->optimizer_.count_update();
    this->totals_.clear();
    this->totals_.add(0, report.total);
    return !error.get();
  }

  GraphLink<T>* ranks_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
