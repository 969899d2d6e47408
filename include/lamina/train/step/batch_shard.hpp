// This rank's samples of one batch, and how they are cut into micro-batches.
#pragma once

#include <exception>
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

struct BatchShard {
  // One pass. It may be empty, since every rank makes as many as the others.
  struct MicroBatch {
    Range rows;
    Index first_sample;  // its place in the batch of all ranks
  };

  std::vector<MicroBatch> pieces;
  std::vector<Index> numbers;  // of the samples in their data set, if they are from one

  // The same for the batch of all ranks.
  Index whole_size = 0;
  std::span<const Index> whole_numbers{};

  // Of reading them, or of a schedule. It is thrown inside the step, where the other ranks hear of
  // it.
  std::exception_ptr error{};

  BatchShard with_error(const std::exception_ptr& other) const {
    BatchShard failed = *this;
    failed.error = other;
    return failed;
  }

  void check() const {
    if (error) std::rethrow_exception(error);
  }

  std::span<const Index> numbers_of(const MicroBatch& piece) const {
    if (numbers.empty()) return {};
    return std::span{numbers}.subspan(to_size(piece.rows.begin), to_size(piece.rows.size()));
  }

  // From a share that the user chose. An error calls a sample by its row there.
  void split(Index samples, Index first_sample, Index all_samples, Index micro_batches) {
    whole_size = all_samples;
    pieces.clear();
    numbers.resize(to_size(micro_batches > 1 ? samples : 0));
    std::iota(numbers.begin(), numbers.end(), Index{0});
    for (Index i = 0; i < micro_batches; ++i) {
      const Range rows = share_of(samples, i, micro_batches);
      pieces.push_back({.rows = rows, .first_sample = first_sample + rows.begin});
    }
  }

  // From a whole batch. Each micro-batch is shared among the ranks, so that what is in one does not
  // depend on how many there are.
  void choose(std::span<const Index> batch, Index micro_batches, int rank, int ranks) {
    whole_size = std::ssize(batch);
    whole_numbers = batch;
    pieces.clear();
    numbers.clear();
    for (Index i = 0; i < micro_batches; ++i) {
      const Range all = share_of(std::ssize(batch), i, micro_batches);
      const Range mine = share_of(all.size(), rank, ranks);
      const Index first = all.begin + mine.begin;
      const Index row = std::ssize(numbers);
      pieces.push_back({.rows = {.begin = row, .end = row + mine.size()}, .first_sample = first});
      numbers.insert(numbers.end(), batch.data() + first, batch.data() + first + mine.size());
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
