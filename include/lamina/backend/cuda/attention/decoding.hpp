// Defines the forward pass of an attention with very few queries, as in decoding with a cache. Its
// speed is limited by reading the keys and values, so it uses no tiles.
//
// The keys of one head of one query are split among several blocks, and within each among groups of
// eight lanes. Every group keeps an online softmax. The block merges those, and the last block to
// finish merges the blocks' results.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/attention/job.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <concepts::Scalar T>
struct AttentionDecoding {
  static constexpr int resident_blocks = sizeof(T) == 4 ? 2 : 1;
  static constexpr int lanes = 8;
  static constexpr int groups = block_threads / lanes;
  // A block computes a slice of this many features of the output.
  static constexpr int width = 128;
  // A partial result is a weighted sum of values, the maximum score, and the sum of the weights.
  static constexpr int partial_size = width + 4;
  static constexpr std::size_t shared_bytes = sizeof(T) * groups * partial_size;
  // A group takes this many keys at a time, so that their loads overlap.
  static constexpr int together = 2;
  static constexpr int keys_per_turn = groups * together;
  static constexpr Index enough_blocks = 512;
  static_assert(enough_blocks * partial_size * sizeof(T) <= scratch_bytes);

  AttentionJob<T> job;
  T* partials;
  unsigned* counters;
  IntDivisor slices{divide_up(job.op.value_depth, width)};
  IntDivisor queries{job.op.queries};
  Index results = job.op.batch * job.op.heads * job.op.queries * slices.value();
  int keys_per_block = static_cast<int>(
      round_up(divide_up(job.op.keys, std::clamp(enough_blocks / results, Index{1}, Index{groups})),
               keys_per_turn));
  IntDivisor splits{divide_up(job.op.keys, keys_per_block)};

  Index blocks() const { return results * splits.value(); }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const Division split = splits.divide(static_cast<int>(block));
    const Division slice = slices.divide(split.quotient);
    const Division query = queries.divide(slice.quotient);
    const QueryHead head = job.head_at(query.quotient);
    const int first_feature = slice.remainder * width;
    T* const in_block = static_cast<T*>(shared);
    attend(head, query.remainder, split.remainder * keys_per_block, first_feature, thread,
           in_block + thread / lanes * partial_size);
    __syncthreads();
    const int feature = thread % width;
    Merged merged = merge(in_block, groups, feature);
    if (splits.value() > 1) {
      T* const of_blocks = partials + split.quotient * splits.value() * partial_size;
      T* const own = of_blocks + split.remainder * partial_size;
      if (thread < width) own[feature] = merged.feature;
      if (thread == 0) {
        own[width] = merged.maximum;
        own[width + 1] = merged.sum;
      }
      const auto count = static_cast<unsigned>(splits.value());
      if (!is_last_block(counters + split.quotient, count, thread)) return;
      for (int i = 4 * thread; i < splits.value() * partial_size; i += 4 * block_threads) {
        start_copy<4>(in_block + i, of_blocks + i, true);
      }
      finish_copies();
      __syncthreads();
      merged = merge(in_block, splits.value(), feature);
    }
    if (thread >= width || first_feature + feature >= job.value_depth) return;
    *job.arrays[of_outputs].to_write(head).at(query.remainder, first_feature + feature) =
        merged.feature * inverse_or_zero(merged.sum);
  }

 private:
  static constexpr int quads = width / (4 * lanes);

  struct Merged {
    T feature;
    T maximum;
    T sum;
  };

  LAMINA_DEVICE static Merged merge(const T* parts, int count, int feature) {
    Merged merged{0, hidden_score<T>, 0};
    for (int i = 0; i < count; ++i) {
      merged.maximum = std::fmax(merged.maximum, parts[i * partial_size + width]);
    }
    for (int i = 0; i < count; ++i) {
      const T* const part = parts + i * partial_size;
      const T factor = softmax_exp(part[width] - softmax_shift(merged.maximum));
      merged.feature += factor * part[feature];
      merged.sum += factor * part[width + 1];
    }
    return merged;
  }

  // Loads this lane's share of `width` features, where `count` are left in the row.
  LAMINA_DEVICE Pack<Quad<T>, quads> load_share(const T* from, int count, int lane) const {
    Pack<Quad<T>, quads> share;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < quads; ++i) {
      const int feature = 4 * (i * lanes + lane);
      share[i] = load_quad(from + feature, count - feature, job.aligned);
    }
    return share;
  }

  // Writes the partial result of this thread's group.
  LAMINA_DEVICE void attend(QueryHead head, int query, int begin, int first_feature, int thread,
                            T* partial) const {
    const int lane = thread % lanes;
    const int end = (std::min)(begin + keys_per_block, job.keys_seen_before(query + 1));
    const HeadRows<const T> q = job.arrays[of_queries].to_read(head);
    const HeadRows<const T> k = job.arrays[of_keys].to_read(head);
    const HeadRows<const T> v = job.arrays[of_values].to_read(head);
    const Index mask_row = job.mask_of(head) + Index{query} * job.query_step;
    Pack<Quad<T>, quads> features{};
    T maximum = hidden_score<T>;
    T sum = 0;
    for (int first = begin; first < end; first += keys_per_turn) {
      int keys[together];
      T added[together];
      T dots[together] = {};
      Pack<Quad<T>, quads> values[together];
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < together; ++i) {
        const int key = first + i * groups + thread / lanes;
        keys[i] = (std::min)(key, end - 1);
        values[i] = load_share(v.at(keys[i], first_feature), v.depth - first_feature, lane);
        added[i] = job.added_at(mask_row + keys[i] * job.key_step);
        if (key >= end) added[i] = hidden_score<T>;
      }
      LAMINA_DEVICE_LOOP
      for (int feature = 0; feature < q.depth; feature += width) {
        const auto left = load_share(q.at(query, feature), q.depth - feature, lane);
        Pack<Quad<T>, quads> right[together];
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < together; ++i) {
          right[i] = load_share(k.at(keys[i], feature), q.depth - feature, lane);
        }
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < together * quads; ++i) {
          dots[i / quads] = add_dot(dots[i / quads], left[i % quads], right[i / quads][i % quads]);
        }
      }
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < together; ++i) {
        const T score = sum_in_warp<lanes>(dots[i]) * job.op.scale + added[i];
        if (added[i] == hidden_score<T>) continue;
        const T highest = std::fmax(maximum, score);
        const T decay = softmax_exp(maximum - softmax_shift(highest));
        const T weight = softmax_exp(score - softmax_shift(highest));
        maximum = highest;
        sum = sum * decay + weight;
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < quads; ++j) {
          features[j] = scaled(features[j], decay);
          add_scaled(features[j], weight, values[i][j]);
        }
      }
    }
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < quads; ++j) features[j].store(partial + 4 * (j * lanes + lane));
    if (lane == 0) Pack<T, 2>{{maximum, sum}}.store(partial + width);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
