// Holds what all the fused attention kernels share: where a head's rows are, how a tile of them
// reaches shared memory and leaves it, and how the masks and the dropout apply to a few scores.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "lamina/backend/cuda/attention/products.hpp"
#include "lamina/backend/cuda/attention/softmax_math.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// A thread works on four rows and four columns of scores at a time.
template <concepts::Scalar T>
using Patch = Pack<Quad<T>, 4>;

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

// These index `AttentionJob::arrays`.
inline constexpr int of_queries = 0;
inline constexpr int of_outputs = 1;
inline constexpr int of_keys = 2;
inline constexpr int of_values = 3;

// An array that a kernel reads, and another with the same layout that it writes. Those are an input
// and its gradient, or dy and y.
template <concepts::Scalar T>
struct HeadArrays {
  const T* read;
  T* written;
  Index stride;
  int positions;
  int depth;
  // This many heads of the queries share one head of the arrays.
  IntDivisor sharing;

  LAMINA_DEVICE HeadRows<const T> to_read(QueryHead at) const {
    return {read + offset_of(at), stride, positions, depth};
  }
  LAMINA_DEVICE HeadRows<T> to_write(QueryHead at) const {
    return {written + offset_of(at), stride, positions, depth};
  }
  LAMINA_DEVICE Index offset_of(QueryHead at) const {
    return Index{at.sample} * positions * stride + Index{sharing.divide(at.head).quotient} * depth;
  }
};

// The operands of an attention, with what the host has worked out for the kernels.
template <concepts::Scalar T>
struct AttentionJob {
  AttentionJob(const AttentionOperands<T>& operands, Precision precision)
      : op(operands),
        tensor_cores(std::same_as<T, float> && has_tensor_cores() && precision != Precision::full) {
    const Index longest = (std::max)({op.queries, op.keys, op.depth, op.value_depth});
    if (longest > max_int / 4) fail("attention on a GPU cannot take an extent of ", longest);
  }

  AttentionOperands<T> op;
  int queries = static_cast<int>(op.queries);
  int keys = static_cast<int>(op.keys);
  int depth = static_cast<int>(op.depth);
  int value_depth = static_cast<int>(op.value_depth);
  IntDivisor heads{op.heads};
  IntDivisor group{op.group()};
  HeadArrays<T> arrays[4] = {
      {op.q.data, op.q.gradient, op.q.stride, queries, depth, IntDivisor{}},
      {op.dy, op.y, op.heads* op.value_depth, queries, value_depth, IntDivisor{}},
      {op.k.data, op.k.gradient, op.k.stride, keys, depth, group},
      {op.v.data, op.v.gradient, op.v.stride, keys, value_depth, group}};
  // Query i sees the keys up to i + `lead`.
  int lead =
      static_cast<int>(op.causal ? std::clamp(op.first_position, -op.queries, op.keys) : op.keys);
  // These are the mask's strides.
  Index sample_step = op.mask.offset_of(1, 0, 0, 0);
  Index head_step = op.mask.offset_of(0, 1, 0, 0);
  int query_step = static_cast<int>(op.mask.offset_of(0, 0, 1, 0));
  int key_step = static_cast<int>(op.mask.offset_of(0, 0, 0, 1));
  bool has_padding = op.mask.exists() && query_step == 0;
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

  // A query's statistics are the shift of its softmax and the inverse of its sum.
  LAMINA_DEVICE T* statistics_of(QueryHead at, int query) const {
    return op.statistics +
           attention_statistics * ((at.sample * op.heads + at.head) * queries + query);
  }

  LAMINA_DEVICE Index mask_of(QueryHead at) const {
    return at.sample * sample_step + at.head * head_step;
  }

  // Returns what the mask adds to a score. It has no branch, so that several loads can overlap.
  LAMINA_DEVICE T added_at(Index offset) const {
    const T bias = op.mask.bias != nullptr ? op.mask.bias[offset] : T(0);
    const int flag = op.mask.flags != nullptr ? op.mask.flags[offset] : int{!op.mask.flags_hide};
    return (flag != 0) == op.mask.flags_hide ? hidden_score<T> : bias;
  }

  // Starts to copy `Count` rows of one of the arrays to a tile of features, with zeros for whatever
  // is outside the head. Keys and values that the mask hides from all queries become zeros too,
  // since padding may hold NaN. All the threads of a team call this.
  template <AttentionTiling S, int Count>
  LAMINA_DEVICE void start_tile(T* tile, int array, QueryHead at, int first_row, int first_column,
                                int thread) const {
    constexpr int quads = S::width / 4;
    constexpr int step = S::team / quads;
    constexpr int turns = Count / step;
    static_assert(turns < 32);
    const HeadRows<const T> rows = arrays[array].to_read(at);
    const int row = first_row + thread / quads;
    const int column = first_column + thread % quads * 4;
    // Bit i is set if this thread's i-th row is to be read.
    const int existing = (std::max)(rows.count - row + step - 1, 0) / step;
    unsigned wanted = column < rows.depth ? (1U << (std::min)(existing, +turns)) - 1 : 0;
    if (array >= of_keys && has_padding) {
      const Index start = mask_of(at);
      LAMINA_DEVICE_LOOP
      for (int i = 0; i < turns; ++i) {
        const int key = (std::min)(row + i * step, keys - 1);
        if (added_at(start + key * key_step) == hidden_score<T>) wanted &= ~(1U << i);
      }
    }
    T* const to = tile + thread / quads * S::stride + thread % quads * 4;
    const T* from = rows.at(row, column);
    if (aligned) {
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < turns; ++i, from += step * rows.stride) {
        start_copy<4>(to + i * step * S::stride, from, (wanted >> i & 1U) != 0);
      }
      return;
    }
    LAMINA_DEVICE_LOOP
    for (int i = 0; i < turns; ++i, from += step * rows.stride) {
      start_unaligned_copy(to + i * step * S::stride, from,
                           (wanted >> i & 1U) != 0 ? rows.depth - column : 0);
    }
  }

  // Copies a warp's rows of a tile of features, times `factor`, to one of the arrays. It first adds
  // those of a second tile, unless that is null.
  template <AttentionTiling S>
  LAMINA_DEVICE void store_rows(const T* tile, const T* second, T factor, int array, QueryHead at,
                                int first_row, int first_column, int lane) const {
    constexpr int quads = S::width / 4;
    const HeadRows<T> rows = arrays[array].to_write(at);
    const int column = lane % quads * 4;
    const int count = rows.depth - first_column - column;
    const int end = (std::min)(rows.count - first_row, +warp_rows);
    LAMINA_DEVICE_LOOP
    for (int row = lane / quads; row < end; row += warp_threads / quads) {
      auto quad = Quad<T>::load(tile + row * S::stride + column);
      if (second != nullptr)
        add_scaled(quad, T(1), Quad<T>::load(second + row * S::stride + column));
      store_quad(scaled(quad, factor), rows.at(first_row + row, first_column + column), count,
                 aligned);
    }
  }

  // Returns a patch of scores after scaling and both masks, and may overwrite it in its tile. Its
  // rows are queries, or keys if `transposed` is set.
  template <AttentionTiling S>
  LAMINA_DEVICE Patch<T> load_masked(T* scores, QueryHead at, int row, int column,
                                     bool transposed) const {
    const int last_row = (transposed ? keys : queries) - 1;
    const int last_column = (transposed ? queries : keys) - 1;
    const int sign = transposed ? -1 : 1;
    // The causal rule hides element (i, j) if sign * (j - i) exceeds this.
    const int room = lead - sign * (column - row);
    const bool plain =
        !op.mask.exists() && row + 3 <= last_row && column + 3 <= last_column && room >= 3;
    LAMINA_DEVICE_LOOP
    for (int i = 0; i < 4 && !plain; ++i) {
      const Index start = mask_of(at) + Index{(std::min)(row + i, +last_row)} *
                                            (transposed ? key_step : query_step);
      auto quad = Quad<T>::load(scores + i * S::score_stride);
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < 4; ++j) {
        const T added = added_at(start + Index{(std::min)(column + j, +last_column)} *
                                             (transposed ? query_step : key_step));
        const bool outside =
            row + i > last_row || column + j > last_column || sign * (j - i) > room;
        // A hidden score is replaced and not added to, since it may be NaN.
        quad[j] =
            outside || added == hidden_score<T> ? hidden_score<T> : quad[j] * op.scale + added;
      }
      quad.store(scores + i * S::score_stride);
    }
    Patch<T> patch;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      patch[i] = Quad<T>::load(scores + i * S::score_stride);
      LAMINA_DEVICE_UNROLL
      for (T& score : patch[i].at) score = rounded_product(score, plain ? op.scale : T(1));
    }
    return patch;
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
    constexpr RandomStream unused{Seed{}, Purpose::layer};
    return op.drops() ? op.random.stream() : unused;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
