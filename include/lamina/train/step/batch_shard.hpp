// Says which samples of a batch this rank works on, and how they are cut into micro-batches.
#pragma once

#include <span>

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
  Index number = 0;
  // These are rows of this rank's tensors.
  Range rows{};
  // This is the position of the first of those rows in the batch of all ranks.
  Index first_sample = 0;
};

// One rank's part of a batch. A single process's shard is the whole batch.
//
// `samples` are first cut into micro-batches, and each of those is then divided among `ranks`. So
// the samples that make up a micro-batch do not depend on the number of ranks. That is for `fit`.
// In `Trainer::step` the user has divided the batch already, so `samples` are only this rank's own
// and `ranks` is 1.
struct BatchShard {
  // These are positions in the batch of all ranks.
  Range samples{};
  Index micro_batches = 1;
  int rank = 0;
  int ranks = 1;
  // An error message calls row i "sample indices[i]". If this span is empty, the message calls it
  // "sample i".
  std::span<const Index> indices{};
  // These are the size and the indices of the batch of all ranks.
  Index whole_size = 0;
  std::span<const Index> whole_indices{};

  // Calls visit(MicroBatch) for each micro-batch, in order.
  void for_each_micro_batch(const auto& visit) const {
    Index row = 0;
    for (Index number = 0; number < micro_batches; ++number) {
      const MicroBatch one = micro_batch(number, row);
      row = one.rows.end;
      visit(one);
    }
  }

  bool is_last(const MicroBatch& one) const { return one.number + 1 == micro_batches; }

  std::span<const Index> indices_of(const MicroBatch& one) const {
    if (indices.empty()) return {};
    return indices.subspan(to_size(one.rows.begin), to_size(one.rows.size()));
  }

  // Returns a micro-batch, given how many rows those before it have.
  LAMINA_NOINLINE MicroBatch micro_batch(Index number, Index first_row) const {
    const Range all = share_of(samples.size(), number, micro_batches);
    const Range mine = share_of(all.size(), rank, ranks);
    return {.number = number,
            .rows = {.begin = first_row, .end = first_row + mine.size()},
            .first_sample = samples.begin + all.begin + mine.begin};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
