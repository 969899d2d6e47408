// Holds what all the fused attention kernels share: where a head's rows are, how a tile of them
// reaches shared memory, and how the masks and the dropout apply to a few scores in registers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cuda/attention/products.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// A GPU has an instruction for powers of 2, but none for powers of e.
template <concepts::Scalar T>
LAMINA_DEVICE T softmax_exp(T x) {
  return std::exp2(x * T(1.4426950408889634));
}

// Returns what a softmax subtracts from scores whose maximum this is. They may all be hidden.
template <concepts::Scalar T>
LAMINA_DEVICE T softmax_shift(T maximum) {
  return maximum == hidden_score<T> ? T(0) : maximum;
}

template <concepts::Scalar T>
LAMINA_DEVICE T inverse_or_zero(T sum) {
  return sum == 0 ? T(0) : 1 / sum;
}

// A thread works on four rows and four columns of scores at a time.
template <concepts::Scalar T>
using Patch = Pack<Quad<T>, 4>;

template <concepts::Scalar T>
LAMINA_DEVICE Patch<T> load_patch(const T* from, int stride) {
  Patch<T> patch;
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) patch[i] = Quad<T>::load(from + i * stride);
  return patch;
}

template <concepts::Scalar T>
LAMINA_DEVICE void store_patch(const Patch<T>& patch, T* to, int stride) {
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) patch[i].store(to + i * stride);
}

// This is one head of the queries of one sample.
struct QueryHead {
  int sample;
  int head;
};

// One head of one sample of an array, as a matrix with a row for each position.
template <concepts::ViewElement E>
struct HeadRows {
  E* data;
  Index stride;
  int count;
  int depth;

  LAMINA_DEVICE E* at(int row, int column) const { return data + row * stride + column; }
};

// The operands of an attention, with what the host has worked out for the kernels.
template <concepts::Scalar T>
struct AttentionJob {
  AttentionJob(const AttentionOperands<T>& operands, Precision precision)
      : op(operands), tensor_cores(std::same_as<T, float> && precision != Precision::full) {
    if (!has_tensor_cores()) tensor_cores = false;
    const Index longest = (std::max)({op.queries, op.keys, op.depth, op.value_depth});
    if (longest > max_int / 2) fail("attention on a GPU cannot take an extent of ", longest);
  }

  AttentionOperands<T> op;
  int queries = static_cast<int>(op.queries);
  int keys = static_cast<int>(op.keys);
  int depth = static_cast<int>(op.depth);
  int value_depth = static_cast<int>(op.value_depth);
  IntDivisor heads{op.heads};
  IntDivisor group{op.group()};
  // Query i sees the keys up to i + `lead`.
  int lead =
      static_cast<int>(op.causal ? std::clamp(op.first_position, -op.queries, op.keys) : op.keys);
  // These are the mask's strides.
  Index query_step = op.mask.queries > 1 ? op.mask.keys : 0;
  Index key_step = op.mask.keys > 1 ? 1 : 0;
  bool aligned = (op.depth | op.value_depth | op.q.stride | op.k.stride | op.v.stride) % 4 == 0 &&
                 are_aligned(op.q.data, op.k.data, op.v.data, op.y, op.dy) &&
                 are_aligned(op.q.gradient, op.k.gradient, op.v.gradient);
  bool tensor_cores;

  LAMINA_DEVICE QueryHead head_at(int index) const {
    const Division split = heads.divide(index);
    return {split.quotient, split.remainder};
  }

  // Returns how many of the first keys the queries before `end` can see.
  LAMINA_DEVICE int keys_seen_before(int end) const { return (std::min)(end + lead, +keys); }

  // These four functions take the array of an operand or of its gradient.
  template <concepts::ViewElement E>
  LAMINA_DEVICE HeadRows<E> query_rows(E* data, QueryHead at) const {
    return rows_of(data, at.sample, at.head, op.q.stride, queries, depth);
  }
  template <concepts::ViewElement E>
  LAMINA_DEVICE HeadRows<E> output_rows(E* data, QueryHead at) const {
    return rows_of(data, at.sample, at.head, op.heads * value_depth, queries, value_depth);
  }
  template <concepts::ViewElement E>
  LAMINA_DEVICE HeadRows<E> key_rows(E* data, QueryHead at) const {
    return rows_of(data, at.sample, group.divide(at.head).quotient, op.k.stride, keys, depth);
  }
  template <concepts::ViewElement E>
  LAMINA_DEVICE HeadRows<E> value_rows(E* data, QueryHead at) const {
    return rows_of(data, at.sample, group.divide(at.head).quotient, op.v.stride, keys, value_depth);
  }

  // A query's statistics are the shift of its softmax and the inverse of its sum.
  LAMINA_DEVICE T* statistics_of(QueryHead at, int query) const {
    return op.statistics + 2 * ((at.sample * op.heads + at.head) * queries + query);
  }

  LAMINA_DEVICE Index mask_of(QueryHead at) const {
    return op.mask.offset_of(at.sample, at.head, 0, 0);
  }

  // Starts to copy `Count` rows to a tile of features, with zeros for whatever is outside `rows`.
  // If the rows are keys or values, those that the mask hides from all queries become zeros too,
  // since padding may hold NaN. All the threads of a team call this.
  template <AttentionTiling S, int Count>
  LAMINA_DEVICE void start_tile(T* tile, const HeadRows<const T>& rows, int first_row,
                                int first_column, int thread, const QueryHead* keys_of) const {
    constexpr int quads = S::width / 4;
    constexpr int step = S::team / quads;
    static_assert(Count / step <= 32);
    const int row = first_row + thread / quads;
    const int column = first_column + thread % quads * 4;
    unsigned padding = 0;
    if (keys_of != nullptr && op.mask.exists() && query_step == 0) {
      const Index start = mask_of(*keys_of);
      for (int i = 0; i < Count / step; ++i) {
        const T added = op.mask.at(start + (std::min)(row + i * step, keys - 1) * key_step);
        padding |= (added == hidden_score<T> ? 1U : 0U) << i;
      }
    }
    T* to = tile + thread / quads * S::stride + thread % quads * 4;
    const T* from = rows.at(row, column);
    LAMINA_DEVICE_LOOP
    for (int i = 0; i < Count / step; ++i, to += step * S::stride, from += step * rows.stride) {
      const bool exists = row + i * step < rows.count && (padding >> i & 1U) == 0;
      start_copy(to, from, exists ? rows.depth - column : 0, aligned);
    }
  }

  // Scales a patch of scores and applies both masks. Its rows are queries, or keys if `transposed`
  // is set. A hidden score is replaced and not added to, since it may be NaN.
  LAMINA_DEVICE void mask(Patch<T>& scores, QueryHead at, int row, int column,
                          bool transposed) const {
    const int last_row = (transposed ? keys : queries) - 1;
    const int last_column = (transposed ? queries : keys) - 1;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) scores[i] = scaled(scores[i], op.scale);
    const auto add = [&](const auto& added_at) {
      const Index start = mask_of(at);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 16; ++i) {
        const T added = added_at(
            start + (std::min)(row + i / 4, +last_row) * (transposed ? key_step : query_step) +
            (std::min)(column + i % 4, +last_column) * (transposed ? query_step : key_step));
        T& score = scores[i / 4][i % 4];
        score = added == hidden_score<T> ? added : score + added;
      }
    };
    if (op.mask.bias != nullptr) {
      add([&](Index offset) { return op.mask.bias[offset]; });
    } else if (op.mask.flags != nullptr) {
      add([&](Index offset) { return op.mask.at(offset); });
    }
    const int sign = transposed ? -1 : 1;
    const int room = lead - sign * (column - row);
    if (row + 3 <= last_row && column + 3 <= last_column && room >= 3) return;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (row + i / 4 > last_row || column + i % 4 > last_column || sign * (i % 4 - i / 4) > room)
        scores[i / 4][i % 4] = hidden_score<T>;
    }
  }

  // Draws the dropout mask of four queries and four keys. Bit 4 i + j of the result is set if the
  // weight of key + i for query + j is kept.
  LAMINA_DEVICE unsigned draw_kept(const RandomStream& stream, QueryHead at, int query,
                                   int key) const {
    unsigned kept = 0;
    LAMINA_DEVICE_LOOP
    for (int i = 0; i < 4; ++i) {
      // The four numbers may start in the middle of a block.
      const Index first = (at.head * op.keys + key + i) * op.queries + query;
      const auto skipped = static_cast<int>(first & 3);
      unsigned bits = 0;
      LAMINA_DEVICE_LOOP
      for (int block = 0; 4 * block < skipped + 4; ++block) {
        const RandomBlock words =
            stream.block((first >> 2) + block, op.random.first_sample + at.sample);
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < 4; ++j) {
          bits |= (words[to_size(j)] >= op.dropout.threshold ? 1U : 0U) << (4 * block + j);
        }
      }
      kept |= (bits >> skipped & 15U) << (4 * i);
    }
    return kept;
  }

  LAMINA_DEVICE T dropout_factor(unsigned kept, int query, int key) const {
    return (kept >> (4 * key + query) & 1U) != 0 ? op.dropout.scale : T(0);
  }

  LAMINA_DEVICE RandomStream dropout_stream() const {
    return op.drops() ? op.random.stream() : RandomStream{Seed{}, Purpose::layer};
  }

 private:
  template <concepts::ViewElement E>
  LAMINA_DEVICE static HeadRows<E> rows_of(E* data, int sample, int head, Index stride, int count,
                                           int features) {
    return {data + Index{sample} * count * stride + Index{head} * features, stride, count,
            features};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
