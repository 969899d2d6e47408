// This rank's samples of each batch of an epoch. The next are read while these are in use.
#pragma once

#include <algorithm>
#include <exception>
#include <optional>
#include <span>
#include <utility>

#include "lamina/data/dataset.hpp"
#include "lamina/data/worker_thread.hpp"
#include "lamina/train/matching.hpp"
#include "lamina/train/step/batch_shard.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// How an order of samples is cut up.
struct BatchSplit {
  std::span<const Index> order;
  Index batch_size = 1;
  Index micro_batches = 1;
  int rank = 0;
  int ranks = 1;

  std::span<const Index> batch(Index number) const {
    const auto rest = order.subspan(to_size(number * batch_size));
    return rest.first((std::min)(rest.size(), to_size(batch_size)));
  }

  // No rank has more of a batch.
  Index largest_share() const {
    const Index all = (std::min)(std::ssize(order), batch_size);
    return (std::min)(all, divide_up(all, ranks) + micro_batches);
  }
};

template <concepts::Dataset Data, concepts::Scalar T>
class BatchLoader {
 public:
  struct Load {
    BatcherFor<Data, T> batch;
    BatchShard portion{};
  };

  BatchLoader(const Data& data, const BatchSplit& cutting, WorkerThread& worker)
      : data_(data), matched_(data), cutting_(cutting), worker_(worker), now_(room()) {}
  BatchLoader(const BatchLoader&) = delete;
  BatchLoader& operator=(const BatchLoader&) = delete;
  ~BatchLoader() { worker_.wait(); }

  // Reads the samples in the order of a model's names, once `match` has been called on it.
  Matched<Data>& matched() { return matched_; }

  // It lasts until the next call. With `more`, that call must be for the next batch. What a read
  // throws is kept in that batch's portion.
  const Load& take(Index number, const ReadContext& read_context, [[maybe_unused]] bool more) {
    worker_.wait();
    read_context_ = read_context;
    if (std::exchange(ahead_, -1) == number && next_) {
      std::swap(now_, *next_);
    } else {
      read(now_, number);
    }
    if constexpr (prefetches<Data>) {
      if (more) read_ahead(number + 1);
    }
    return now_;
  }

 private:
  Load room() const { return {BatcherFor<Data, T>{cutting_.largest_share()}}; }

  void read(Load& load, Index number) const noexcept {
    load.portion.error = nullptr;
    try {
      load.portion.choose(cutting_.batch(number), cutting_.micro_batches, cutting_.rank,
                          cutting_.ranks);
      load.batch.gather(matched_, load.portion.numbers, read_context_);
    } catch (...) {
      load.portion.error = std::current_exception();
    }
  }

  void read_ahead(Index number) {
    if (!next_) next_.emplace(room());
    ahead_ = number;
    worker_.start(in_background, this);
  }

  static void in_background(void* feed) noexcept {
    BatchLoader& self = *static_cast<BatchLoader*>(feed);
    if (self.next_) self.read(*self.next_, self.ahead_);
  }

  const Data& data_;
  Matched<Data> matched_;
  BatchSplit cutting_;
  WorkerThread& worker_;
  ReadContext read_context_;
  Load now_;
  std::optional<Load> next_;
  Index ahead_ = -1;  // the batch that is in it
};

}  // namespace lamina::inline LAMINA_ISA::detail
