// Reads this rank's samples of each batch of an epoch, like PyTorch's DataLoader.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <new>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/data/order.hpp"
#include "lamina/data/worker_thread.hpp"
#include "lamina/train/data_source.hpp"
#include "lamina/train/step/batch_shard.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the indices in a range, in order. A data set can have any size, so this reports a lack of
// memory with an `Error`, as a tensor does.
LAMINA_LAZY LAMINA_NOINLINE std::vector<Index> indices_in(Range range) {
  try {
    auto indices = vector_of<Index>(to_size(range.size()));
    fill_sequential(indices, range.begin);
    return indices;
  } catch (const std::bad_alloc&) {
    fail("out of memory: cannot allocate ", to_size(range.size()) * sizeof(Index), " bytes");
  } catch (const std::length_error&) {
    fail("out of memory: cannot allocate ", range.size(), " elements");
  }
}

// Says how a list of sample indices is cut into batches, micro-batches and the ranks' shards.
struct BatchSplit {
  std::span<const Index> order;
  Index batch_size = 1;
  Index micro_batches = 1;
  int rank = 0;
  int ranks = 1;

  // Returns the indices in one batch of all ranks. The last batch may be short.
  std::span<const Index> batch(Index number) const {
    const auto rest = order.subspan(to_size(number * batch_size));
    return rest.first((std::min)(rest.size(), to_size(batch_size)));
  }
};

// One rank's samples of a batch, on the host.
struct LoadedBatch {
  BatchBuffer<Cpu> buffer;
  BatchShard shard;
  // This is the memory that `shard.indices` refers to.
  std::vector<Index> indices;
  // This holds what reading threw, in which case the samples are not valid.
  std::exception_ptr error;
};

// Loads batches. If the data set allows it, a background thread prefetches the next batch while the
// caller works on the current one.
class BatchLoader {
 public:
  LAMINA_LAZY BatchLoader(const DataSource& data, const BatchSplit& split, WorkerThread& worker)
      : data_(data), split_(split), worker_(worker) {}
  BatchLoader(const BatchLoader&) = delete;
  BatchLoader& operator=(const BatchLoader&) = delete;
  ~BatchLoader() { worker_.wait(); }

  const BatchSplit& split() const { return split_; }

  // Returns a batch, which is valid until the next call. `prefetch_next` promises that the next
  // call will be for the following batch, with the same context.
  LAMINA_LAZY LAMINA_NOINLINE const LoadedBatch& load(Index number, const ReadContext& context,
                                                      bool prefetch_next) {
    worker_.wait();
    context_ = context;
    if (std::exchange(prefetched_, -1) == number) {
      current_ = 1 - current_;
    } else {
      read(batches_[current_], number);
    }
    if (prefetch_next && data_.prefetch) {
      prefetched_ = number + 1;
      const auto job = [](void* loader) noexcept {
        BatchLoader& self = *static_cast<BatchLoader*>(loader);
        self.read(self.batches_[1 - self.current_], self.prefetched_);
      };
      worker_.start(job, this);
    }
    return batches_[current_];
  }

 private:
  LAMINA_LAZY LAMINA_NOINLINE void read(LoadedBatch& batch, Index number) const noexcept {
    batch.error = nullptr;
    const std::span<const Index> whole = split_.batch(number);
    batch.shard = BatchShard{.samples = {.begin = 0, .end = std::ssize(whole)},
                             .micro_batches = split_.micro_batches,
                             .rank = split_.rank,
                             .ranks = split_.ranks,
                             .whole_size = std::ssize(whole),
                             .whole_indices = whole};
    try {
      if (batch.indices.size() < whole.size()) batch.indices = vector_of<Index>(whole.size());
      std::size_t count = 0;
      batch.shard.for_each_micro_batch([&](const MicroBatch& one) {
        for (const Index index :
             whole.subspan(to_size(one.first_sample), to_size(one.rows.size()))) {
          batch.indices[count++] = index;
        }
      });
      batch.shard.indices = {batch.indices.data(), count};
      data_.read(batch.shard.indices, context_, batch.buffer, whole);
    } catch (...) {
      batch.error = std::current_exception();
    }
  }

  const DataSource& data_;
  BatchSplit split_;
  WorkerThread& worker_;
  ReadContext context_;
  // The caller has `batches_[current_]`, and the background thread fills the other.
  std::array<LoadedBatch, 2> batches_;
  std::size_t current_ = 0;
  // This is the number of the batch that is being prefetched, or -1.
  Index prefetched_ = -1;
};

}  // namespace lamina::inline LAMINA_ISA::detail
