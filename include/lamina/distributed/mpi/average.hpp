// Defines `MpiAverage`, the policy for synchronous data-parallel training, like PyTorch's
// DistributedDataParallel. Each rank runs its own shard of a batch, and the gradients are
// all-reduced.
//
// Losses and gradients travel as sums with weights, and are divided only once they have been added
// over all ranks. Shards may therefore be uneven or empty.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/distributed/buffers.hpp"
#include "lamina/distributed/mpi/nccl_reducer.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of `MpiAverage`.
struct MpiAverageOptions {
  /// The approximate number of bytes of gradients that are all-reduced in one message.
  Index bucket_bytes = Index{1} << 20;
  /// Whether to send and add gradients as bfloat16, which has 8 significant bits.
  bool compress = false;
  /// Whether batch norm uses the statistics of the whole batch, instead of this rank's shard.
  bool sync_batch_norm = false;
  /// Whether NCCL carries a GPU's gradients, if the program was built with it and every rank has a
  /// GPU of its own. Otherwise MPI carries them, through the host's memory.
  bool nccl = true;
};

namespace detail::mpi {

// All-reduces the sums of synchronised batch norms, and counts how many times a pass has done so.
class MpiStatsAllReduce : public StatsAllReduce {
 public:
  explicit MpiStatsAllReduce(Channel& channel) : channel_(channel) {}

  void sum(std::span<double> values) override {
    channel_.all_reduce(values);
    ++done_;
  }

  // Takes part, with zeros, in each all-reduce of the plan's `operations` that this rank's pass did
  // not reach, because it was empty or threw. Otherwise the other ranks would wait for ever. Call
  // it after the forward pass, and again after the backward pass.
  void catch_up(const std::vector<Operation>& operations) {
    for (const Operation& operation : operations) {
      if (operation.exchanged == 0 || done_-- > 0) continue;
      zeros_.assign(to_size(operation.exchanged), 0);
      channel_.all_reduce(std::span{zeros_});
    }
    done_ = 0;
  }

 private:
  Channel& channel_;
  Index done_ = 0;
  std::vector<double> zeros_;
};

// A link is the object through which a trainer communicates with the other ranks, and this is the
// one for `MpiAverage`. In each step, the trainer calls `open_pass`, `close_forward` and
// `close_pass` for every micro-batch, and then `close_step`.
template <concepts::Device D, concepts::Scalar T>
class AllReduceLink final : public MpiLink<D, T> {
  using MpiLink<D, T>::model_;
  using MpiLink<D, T>::message_;

 public:
  // This tells the trainer to use a `DistributedGraphStepper` if its loss allows.
  static constexpr bool has_graph_link = HasNccl<D>;

  AllReduceLink(const auto& policy, const ModelRef<D, T>& model)
      : AllReduceLink(policy.world_, model, policy.options_) {}

  AllReduceLink& step_link() override { return *this; }

  // Returns null without NCCL, and with synchronised batch norms, whose sums go through the host.
  GraphLink<T>* graph_link() const { return sync_batch_norm_ ? nullptr : nccl_; }

  // Begins a user's call of `Trainer::step`, and returns where this rank's samples are in the whole
  // batch. One all-reduce gathers every rank's sample count, learning rate and number of
  // micro-batches, and a flag that says whether any rank's model was changed from outside the
  // trainer. If one was, all ranks take rank 0's model again.
  ShardPosition open_step(const LocalStep& step, const std::exception_ptr& error) override {
    const std::size_t ranks = to_size(this->size());
    const std::size_t rank = to_size(this->rank());
    message_.assign(3 * ranks + 1, 0);
    double* counts = message_.data();
    counts[rank] = static_cast<double>(step.samples);
    counts[ranks + rank] = step.lr;
    counts[2 * ranks + rank] = static_cast<double>(step.micro_batches);
    message_.back() = !error && revision(step) != aligned_revision_ ? 1 : 0;
    this->all_reduce_message(error);

    counts = message_.data();
    require_equal("lr", {counts + ranks, ranks});
    if (sync_batch_norm_) require_equal("micro_batches", {counts + 2 * ranks, ranks});
    const ShardPosition place{
        .first_sample = static_cast<Index>(std::accumulate(counts, counts + rank, 0.0)),
        .all_samples = static_cast<Index>(std::accumulate(counts, counts + ranks, 0.0))};
    if (ranks > 1 && counts[3 * ranks] > 0) {
      this->align({});
      aligned_revision_ = revision(step);
    }
    return place;
  }

  // Begins a micro-batch. Gradients accumulate locally, and are all-reduced only during the
  // backward pass of the `last` one.
  ShardContext open_pass(const std::shared_ptr<const PlanSet>& plans, bool last) override {
    plan_ = &plans->training;
    reduces_gradients_ = last && this->size() > 1;
    if (reduces_gradients_) reducer_->open(plans, model_->gradients().data());
    has_micro_batches_ = has_micro_batches_ || !last;
    if (sync_batch_norm_ && has_micro_batches_) buffers_before_pass_ = this->state().buffers;
    // NCCL must not start while a rank may still wait in MPI for a batch norm's sums. Some calls of
    // CUDA block until NCCL has finished, so the two could wait for each other.
    const bool overlaps = reduces_gradients_ && !(sync_batch_norm_ && nccl_ != nullptr);
    return {.all_reduce = sync_batch_norm_ ? &statistics_ : nullptr,
            .observer = overlaps ? reducer_.get() : nullptr};
  }

  // Ends a micro-batch's forward pass, by joining any batch norm all-reduces that this rank missed.
  void close_forward() override {
    if (sync_batch_norm_) statistics_.catch_up(plan_->forward);
  }

  // Ends a micro-batch. Synchronised batch norms take their sums relative to their running means,
  // which must therefore be equal on all ranks, even on one that had no samples. If a step has
  // several micro-batches, the buffers are made equal after each of them.
  void close_pass(Index samples, bool backward) override {
    if (sync_batch_norm_ && backward) statistics_.catch_up(plan_->backward);
    if (reduces_gradients_) reducer_->finish();
    if (sync_batch_norm_ && has_micro_batches_)
      sum_with_buffers(samples, buffers_before_pass_, {}, {});
  }

  // Gathers the whole batch for a loss that couples samples, between the forward and backward
  // passes and after the ranks have checked that none failed. Each rank has filled in its own rows
  // of `memory` and left the rest zero, so a bitwise OR combines them exactly, whatever their type.
  // `bytes` must be a multiple of the storage's alignment.
  void merge(Storage<D>& memory, std::size_t bytes) override {
    if (this->size() == 1) return;
    std::byte* host = this->staging_.download(memory).data();
    for (std::size_t first = 0; first < bytes; first += Channel::max_message_bytes) {
      const std::size_t count = (std::min)(Channel::max_message_bytes, bytes - first) / sizeof(int);
      this->channel().all_reduce(std::span{reinterpret_cast<int*>(host + first), count}, MPI_BOR);
    }
    this->staging_.upload(memory);
  }

  // Ends a step with one all-reduce, which carries the loss's `totals`, the changes to the buffers
  // and any rank's failure.
  void close_step(Index samples, Storage<D>& buffers_before, std::span<double> totals,
                  const std::exception_ptr& error) override {
    has_micro_batches_ = false;
    sum_with_buffers(samples, buffers_before, totals, error);
  }

 private:
  // Identifies a model's plan and the number of changes to its state that were not the trainer's
  // updates. It stays the same for as long as only the trainer changes the model.
  using ModelRevision = std::pair<std::shared_ptr<const PlanSet>, std::uint64_t>;

  ModelRevision revision(const LocalStep& step) const {
    return {model_->shared_plans(),
            this->state().version - static_cast<std::uint64_t>(step.updates)};
  }

  static void require_equal(std::string_view name, std::span<const double> by_rank) {
    for (std::size_t other = 1; other < by_rank.size(); ++other) {
      if (by_rank[other] == by_rank[0]) continue;
      fail("the ranks differ: rank 0 has ", name, " = ", by_rank[0], ", but rank ", other, " has ",
           name, " = ", by_rank[other]);
    }
  }

  // All-reduces `totals`. In the same collective it averages the ranks' changes to the buffers
  // since `buffers_before`, weighted by `samples`.
  void sum_with_buffers(Index samples, Storage<D>& buffers_before, std::span<double> totals,
                        const std::exception_ptr& error) {
    const TensorDirectory& directory = model_->graph().directory;
    // A model without buffers has only the pass counter there, which needs no averaging.
    if (this->size() == 1 || directory.buffer_bytes == TensorDirectory{}.buffer_bytes) {
      return this->sum(totals, error);
    }
    std::byte* now = this->staging_.download(this->state().buffers).data();
    const std::byte* before = before_staging_.download(buffers_before).data();
    message_.assign(totals.begin(), totals.end());
    message_.push_back(static_cast<double>(samples));
    append_changes<T>(directory.entries, now, before, message_.back(), message_);
    this->all_reduce_message(error);

    std::copy_n(message_.begin(), totals.size(), totals.begin());
    const double* all_samples = &message_[totals.size()];
    if (*all_samples == 0) return;
    apply_changes<T>(directory.entries, now, before, *all_samples, all_samples + 1);
    this->staging_.upload(this->state().buffers);
  }

  AllReduceLink(const WorldRef& world, const ModelRef<D, T>& model,
                const MpiAverageOptions& options)
      : MpiLink<D, T>(world, model, describe(options)),
        statistics_(this->channel()),
        sync_batch_norm_(options.sync_batch_norm && this->size() > 1) {
    const std::size_t bucket_bytes = to_size(options.bucket_bytes);
    const bool compress = options.compress && this->size() > 1;
    if constexpr (HasNccl<D>) {
      this->require_same(describe(options));
      if (auto group = options.nccl ? NcclGroup<D>::of(this->channel()) : nullptr) {
        auto reducer = std::make_unique<NcclReducer<D, T>>(std::move(group), this->channel(),
                                                           bucket_bytes, compress);
        nccl_ = reducer.get();
        reducer_ = std::move(reducer);
        return;
      }
    }
    reducer_ = std::make_unique<GradientReducer<D, T>>(this->channel(), bucket_bytes, compress);
  }

  static std::string describe(const MpiAverageOptions& options) {
    return text("MpiAverage\nbucket_bytes = ", options.bucket_bytes,
                options.compress ? "\n" : "\nno ", "compress",
                options.sync_batch_norm ? "\n" : "\nno ", "sync_batch_norm",
                options.nccl && HasNccl<D> ? "\n" : "\nno ", "NCCL");
  }

  std::unique_ptr<BucketReducer<T>> reducer_;
  // This points to `reducer_` if that uses NCCL.
  GraphLink<T>* nccl_ = nullptr;
  MpiStatsAllReduce statistics_;
  HostStaging<D> before_staging_;
  ModelRevision aligned_revision_{};
  // The current pass runs this plan.
  const Plan* plan_ = nullptr;
  bool sync_batch_norm_;
  bool reduces_gradients_ = false;
  // `has_micro_batches_` is true if the current step has more than one micro-batch.
  bool has_micro_batches_ = false;
  Storage<D> buffers_before_pass_;
};

}  // namespace detail::mpi

/// A `Trainer` policy for synchronous data-parallel training. It divides each batch among the ranks
/// of a world, and every rank makes the update that one process would make from the whole batch.
/// The trainer throws if it is used after the world has been destroyed.
class MpiAverage {
 public:
  /// Throws unless `bucket_bytes` is positive.
  explicit MpiAverage(const MpiWorld& world, const MpiAverageOptions& options = {})
      : world_(detail::mpi::refer_to(world)), options_(options) {
    if (options.bucket_bytes <= 0) {
      detail::fail("MpiAverage needs a positive bucket_bytes, not ", options.bucket_bytes);
    }
  }
  explicit MpiAverage(const MpiWorld&&, const MpiAverageOptions& = {}) = delete;

 private:
  template <concepts::Device, concepts::Scalar>
  friend class detail::mpi::AllReduceLink;

  detail::mpi::WorldRef world_;
  MpiAverageOptions options_;
};

template <class M>
struct detail::LinkOf<MpiAverage, M> {
  using Type = mpi::AllReduceLink<typename M::Device, typename M::Scalar>;
};

}  // namespace lamina::inline LAMINA_ISA
