// Says which samples of a batch this rank works on, and how they are cut into micro-batches.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline void check_micro_batches(Index count) {
  if (count < 1) fail("micro_batches needs to be 1 or more, not ", count);
}

// The samples of one forward and backward pass. There may be none, since every rank runs as many
// passes as the others.
struct MicroBatch {
  // These are rows of this rank's tensors.
  Range rows;
  // This is the position of the first of those rows in the batch of all ranks.
  Index first_sample = 0;
};

// One rank's part of a batch. A single process's shard is the whole batch.
struct BatchShard {
  std::vector<MicroBatch> micro_batches;
  // An error message calls row i "sample indices[i]". If this is empty, it uses the row's number.
  std::vector<Index> indices;

  // These are the size and the indices of the batch of all ranks.
  Index whole_size = 0;
  std::span<const Index> whole_indices{};

  std::span<const Index> indices_of(const MicroBatch& micro_batch) const {
    if (indices.empty()) return {};
    return {indices.data() + micro_batch.rows.begin, to_size(micro_batch.rows.size())};
  }

  // Cuts the samples that a user passed to `Trainer::step` into `count` micro-batches.
  LAMINA_LAZY void split(Index samples, Index first_sample, Index all_samples, Index count) {
    whole_size = all_samples;
    micro_batches.clear();
    indices.resize(to_size(count > 1 ? samples : 0));
    std::iota(indices.begin(), indices.end(), Index{0});
    for (Index i = 0; i < count; ++i) {
      const Range rows = share_of(samples, i, count);
      micro_batches.push_back({.rows = rows, .first_sample = first_sample + rows.begin});
    }
  }

  // Selects this rank's samples from a batch of a data set's indices. The batch is first cut into
  // `count` micro-batches, and each of those is divided among the ranks. So the samples that make
  // up a micro-batch do not depend on the number of ranks.
  LAMINA_LAZY void select(std::span<const Index> batch, Index count, int rank, int ranks) {
    whole_size = std::ssize(batch);
    whole_indices = batch;
    micro_batches.clear();
    indices.clear();
    for (Index i = 0; i < count; ++i) {
      const Range all = share_of(whole_size, i, count);
      const Range mine = share_of(all.size(), rank, ranks);
      const Index first = all.begin + mine.begin;
      const Index row = std::ssize(indices);
      micro_batches.push_back(
          {.rows = {.begin = row, .end = row + mine.size()}, .first_sample = first});
      for (Index n = 0; n < mine.size(); ++n) indices.push_back(batch[to_size(first + n)]);
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
