#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/distributed/buffers.hpp"
#include "lamina/distributed/mpi/mpi_link.hpp"
#include "lamina/distributed/mpi/reducer.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of `MpiAverage`.
struct MpiAverageOptions {
  /// About how much of the gradients goes in one message.
  Index bucket_bytes = Index{1} << 20;
  /// Whether to send and add gradients as bfloat16, which has 8 significant bits.
  bool compress = false;
  /// Whether batch norm uses the statistics of the whole batch, and not of this rank's share.
  bool sync_batch_norm = false;
};

namespace detail::mpi {

// A pass's sums of statistics. A rank whose pass stops short, or is empty, adds zeros to the rest.
class Statistics : public StatsAllReduce {
 public:
  explicit Statistics(Channel& channel) : channel_(channel) {}

  void sum(std::span<double> numbers) override {
    channel_.reduce(numbers);
    ++done_;
  }

  // Follows the forward pass, and again the backward pass.
  void catch_up(const std::vector<Operation>& operations) {
    for (const Operation& operation : operations) {
      if (operation.exchanged == 0 || done_-- > 0) continue;
      zeros_.assign(to_size(operation.exchanged), 0);
      channel_.reduce(std::span{zeros_});
    }
    done_ = 0;
  }

 private:
  Channel& channel_;
  Index done_ = 0;
  std::vector<double> zeros_;
};

template <concepts::Model M>
class AllReduceLink : public MpiLink<M> {
  using D = typename M::Device;
  using T = typename M::Scalar;
  using MpiLink<M>::model_;
  using MpiLink<M>::numbers_;

 public:
  AllReduceLink(const auto& policy, const ModelRef<M>& model)
      : AllReduceLink(policy.world_, model, policy.options_) {}

  AllReduceLink& sharing() { return *this; }

  SharePlace open_step(const OwnStep& step, const std::exception_ptr& error) {
    const std::size_t ranks = to_size(this->size());
    const std::size_t rank = to_size(this->rank());
    numbers_.assign(3 * ranks + 1, 0);
    double* counts = numbers_.data();
    counts[rank] = static_cast<double>(step.samples);
    counts[ranks + rank] = step.lr;
    counts[2 * ranks + rank] = static_cast<double>(step.micro_batches);
    numbers_.back() = !error && edition(step) != aligned_ ? 1 : 0;
    this->sum_numbers(error);

    counts = numbers_.data();
    require_equal("lr", {counts + ranks, ranks});
    if (synchronised_) require_equal("micro_batches", {counts + 2 * ranks, ranks});
    const SharePlace place{
        .first_sample = static_cast<Index>(std::accumulate(counts, counts + rank, 0.0)),
        .all_samples = static_cast<Index>(std::accumulate(counts, counts + ranks, 0.0))};
    if (ranks > 1 && counts[3 * ranks] > 0) {
      this->align({});
      aligned_ = edition(step);
    }
    return place;
  }

  ShardContext open_pass(bool last) {
    sending_ = last && this->size() > 1;
    if (sending_) reducer_.open(Access::shared_program(*model_), model_->gradients().data());
    several_ = several_ || !last;
    if (synchronised_ && several_) before_pass_ = this->state().buffers;
    return {.all_reduce = synchronised_ ? &statistics_ : nullptr,
            .observer = sending_ ? &reducer_ : nullptr};
  }

  void close_forward() {
    if (synchronised_) statistics_.catch_up(Access::plans(*model_).training.forward);
  }

  // Peers measure about their running means, so one with no samples must catch up with those too.
  void close_pass(Index samples, bool backward) {
    if (synchronised_ && backward) statistics_.catch_up(Access::plans(*model_).training.backward);
    if (sending_) reducer_.finish();
    if (synchronised_ && several_) sum_with_buffers(samples, before_pass_, {}, {});
  }

  // A bitwise or keeps the values of every type exactly. `bytes` is a multiple of the alignment.
  void merge(Storage<D>& memory, std::size_t bytes) {
    if (this->size() == 1) return;
    std::byte* host = this->dock_.load(memory).data();
    for (std::size_t first = 0; first < bytes; first += Channel::most_bytes) {
      const std::size_t count = (std::min)(Channel::most_bytes, bytes - first) / sizeof(int);
      this->channel().reduce(std::span{reinterpret_cast<int*>(host + first), count}, MPI_BOR);
    }
    this->dock_.unload(memory);
  }

  void close_step(Index samples, Storage<D>& buffers_before, std::span<double> totals,
                  const std::exception_ptr& error) {
    several_ = false;
    sum_with_buffers(samples, buffers_before, totals, error);
  }

 private:
  // It stays the same while only the trainer's updates change the model.
  using Edition = std::pair<std::shared_ptr<const PlanSet>, std::uint64_t>;

  Edition edition(const OwnStep& step) const {
    return {Access::shared_program(*model_),
            this->state().version - static_cast<std::uint64_t>(step.updates)};
  }

  static void require_equal(std::string_view name, std::span<const double> by_rank) {
    for (std::size_t other = 1; other < by_rank.size(); ++other) {
      if (by_rank[other] == by_rank[0]) continue;
      fail("the ranks differ: rank 0 has ", name, " = ", by_rank[0], ", but rank ", other, " has ",
           name, " = ", by_rank[other]);
    }
  }

  void sum_with_buffers(Index samples, Storage<D>& buffers_before, std::span<double> totals,
                        const std::exception_ptr& error) {
    const TensorDirectory& directory = Access::plans(*model_).graph.directory;
    if (this->size() == 1 || directory.buffer_bytes == TensorDirectory{}.buffer_bytes) {
      return this->sum(totals, error);
    }
    std::byte* now = this->dock_.load(this->state().buffers).data();
    const std::byte* before = other_dock_.load(buffers_before).data();
    numbers_.assign(totals.begin(), totals.end());
    numbers_.push_back(static_cast<double>(samples));
    append_changes<T>(directory.entries, now, before, numbers_.back(), numbers_);
    this->sum_numbers(error);

    std::copy_n(numbers_.begin(), totals.size(), totals.begin());
    const double* all_samples = &numbers_[totals.size()];
    if (*all_samples == 0) return;
    apply_changes<T>(directory.entries, now, before, *all_samples, all_samples + 1);
    this->dock_.unload(this->state().buffers);
  }

  AllReduceLink(const WorldRef& world, const ModelRef<M>& model, const MpiAverageOptions& options)
      : MpiLink<M>(world, model,
                   text("MpiAverage\nbucket_bytes = ", options.bucket_bytes,
                        options.compress ? "\n" : "\nno ", "compress",
                        options.sync_batch_norm ? "\n" : "\nno ", "sync_batch_norm")),
        reducer_(this->channel(), to_size(options.bucket_bytes), options.compress),
        statistics_(this->channel()),
        synchronised_(options.sync_batch_norm && this->size() > 1) {}

  Reducer<D, T> reducer_;
  Statistics statistics_;
  HostStaging<D> other_dock_;
  Edition aligned_{};
  bool synchronised_;
  bool sending_ = false;
  bool several_ = false;  // passes in this step
  Storage<D> before_pass_;
};

}  // namespace detail::mpi

/// A trainer's policy that shares each batch among the ranks of a world. All of them make the
/// update that one process would make from the whole batch. The trainer throws once the world is
/// destroyed.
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
  template <concepts::Model>
  friend class detail::mpi::AllReduceLink;

  detail::mpi::WorldRef world_;
  MpiAverageOptions options_;
};

template <class M>
struct detail::LinkOf<MpiAverage, M> {
  using Type = mpi::AllReduceLink<M>;
};

}  // namespace lamina::inline LAMINA_ISA
