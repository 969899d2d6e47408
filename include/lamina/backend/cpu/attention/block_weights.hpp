// Turns the scores of a block of queries into attention weights: it applies the masks, draws the
// dropout, and computes the softmax and its gradient. query_block.hpp has the GEMMs around it.
//
// A block's weights are stored as [key][query], the transpose of the usual order. A SIMD vector
// then holds several queries, so the softmax needs no sums across lanes, and a padding key is a
// whole row.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>

#include "lamina/backend/cpu/attention/operands.hpp"
#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/masking.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// This is the number of queries in a block, whose dropout mask is one word for each key.
inline constexpr Index query_block = word_bits;

template <concepts::Scalar T>
class BlockWeights {
 public:
  using P = Packet<T>;

  // `scores` is [key][query], and holds k q^T for the first `keys` keys. `kept` has room for a word
  // for each key.
  BlockWeights(const AttentionHead<T>& its_head, Range queries, Index keys, T* scores,
               std::uint64_t* kept)
      : head_(its_head),
        queries_(queries),
        keys_(keys),
        scores_(scores),
        kept_(op_.drops() ? kept : nullptr) {
    if (op_.mask.exists() && op_.mask.queries > 1) {
      apply_full_mask();
    } else if (op_.mask.exists() || scales_first_) {
      apply_key_mask();
    }
    if (op_.causal) apply_causal_mask();
    if (kept_ != nullptr) draw_dropout(kept);
  }

  // For the SIMD vector of queries that starts at `first`, this replaces the scores with the
  // softmax's numerators after dropout, and returns the reciprocal of its denominator.
  LAMINA_NOINLINE P numerators(Index first) const {
    T* weights = scores_;
    const Dropping dropped{kept_, first, op_.dropout.scale};
    return exponentiate(first, [=](Index key, Index i, P exponential) {
      dropped(exponential, key).store(weights + i);
    });
  }

  // Computes the softmax's backward pass for one SIMD vector of queries. It replaces v dy^T in `d`
  // with `factor` times the gradient of the scaled scores, and replaces the scores with the weights
  // after dropout.
  LAMINA_NOINLINE void differentiate(Index first, T* d, P factor) const {
    T* p = scores_;
    const Dropping dropped{kept_, first, op_.dropout.scale};
    P sum = T(0);
    const P reciprocal = exponentiate(first, [=, &sum](Index key, Index i, P exponential) {
      exponential.store(p + i);
      sum = multiply_add(exponential, dropped(P::load(d + i), key), sum);
    });
    const P mean = sum * reciprocal;
    for (Index key = 0, i = first, keys = keys_; key < keys; ++key, i += query_block) {
      const P weight = P::load(p + i) * reciprocal;
      (weight * (dropped(P::load(d + i), key) - mean) * factor).store(d + i);
      dropped(weight, key).store(p + i);
    }
  }

 private:
  // Applies the dropout of the SIMD vector of queries that starts at `first`.
  struct Dropping {
    const std::uint64_t* kept;
    Index first;
    T scale;

    LAMINA_INLINE P operator()(P value, Index key) const {
      if (kept == nullptr) return value;
      const auto bits = static_cast<std::uint16_t>(kept[key] >> to_size(first));
      return value * where(Flags<T>::from_bits(bits), P(scale), P(0));
    }
  };

  P first_scale() const { return scales_first_ ? op_.scale : T(1); }

  // Applies a mask that is the same for all queries, or only the scale if there is no mask.
  void apply_key_mask() const {
    for (Index key = 0; key < keys_; ++key) {
      const T added = op_.mask.exists() ? op_.mask.at(head_.mask_offset(0, key)) : T(0);
      if (!scales_first_ && added == 0) continue;
      T* row = scores_ + key * query_block;
      for (Index i = 0; i < queries_.size(); i += P::size) {
        head_.masked(P::load(row + i), first_scale(), added).store(row + i);
      }
    }
  }

  // The mask is [query][key], so it is transposed in registers, one square at a time.
  LAMINA_NOINLINE void apply_full_mask() const {
    const P scale = first_scale();
    for (Index first = 0; first < queries_.size(); first += P::size) {
      for (Index key = 0; key < keys_; key += P::size) {
        const Index count = (std::min)(P::size, keys_ - key);
        std::array<P, to_size(P::size)> added;
        for (Index i = 0; i < P::size; ++i) {
          const Index query = queries_.begin + first + i;
          added[to_size(i)] = query < queries_.end ? head_.mask_of(query, key, count) : P(0);
        }
        P::transpose(added);
        for (Index i = 0; i < count; ++i) {
          T* scores = scores_ + (key + i) * query_block + first;
          head_.masked(P::load(scores), scale, added[to_size(i)]).store(scores);
        }
      }
    }
  }

  // Hides each key from the queries before it. Only the SIMD vectors that the diagonal crosses are
  // changed, because `exponentiate` skips those that are wholly masked.
  void apply_causal_mask() const {
    std::array<T, to_size(P::size)> lane_indices;
    std::iota(lane_indices.begin(), lane_indices.end(), T(0));
    const P lanes = P::load(lane_indices.data());
    for (Index key = op_.keys_seen_by(queries_.begin); key < keys_; ++key) {
      const Index query = key - op_.first_position - queries_.begin;
      T* scores = scores_ + key * query_block + query / P::size * P::size;
      const P lane = static_cast<T>(query % P::size);
      where(lanes < lane, P(hidden_score<T>), P::load(scores)).store(scores);
    }
  }

  void draw_dropout(std::uint64_t* kept) const {
    const KeepBits bits{op_.random, op_.dropout.threshold};
    const Index first = head_.head * op_.keys * op_.queries + queries_.begin;
    bits.draw_rows(op_.random.first_sample + head_.sample, {first, first + queries_.size()},
                   op_.queries, keys_, kept);
  }

  // Computes the softmax's numerators for the SIMD vector of queries that starts at `first`. It
  // calls use(key, offset, exponential) for each key, where the offset is into a [key][query]
  // buffer, and returns the reciprocal of the sum of the exponentials.
  template <Callable<Index, Index, P> Use>
  LAMINA_INLINE P exponentiate(Index first, const Use& use) const {
    const T* scores = scores_ + first;
    const Index keys = keys_;
    const Index visible = (std::min)(keys, op_.keys_seen_by(queries_.begin + first + P::size - 1));
    // The maximum starts finite, so that a query that sees no key gets zeros and not NaN.
    P highest = std::numeric_limits<T>::lowest();
    for (Index key = 0; key < visible; ++key) {
      highest = maximum(highest, P::load(scores + key * query_block));
    }
    const P scale = scales_first_ ? T(1) : op_.scale;
    P total = T(0);
    for (Index key = 0; key < visible; ++key) {
      const P exponential = exp((P::load(scores + key * query_block) - highest) * scale);
      total += exponential;
      use(key, first + key * query_block, exponential);
    }
    for (Index key = visible; key < keys; ++key) use(key, first + key * query_block, P(0));
    // The highest score contributes exp(0) = 1, so this lower bound affects only a total of zero.
    return P(1) / maximum(total, P(T(0.5)));
  }

  const AttentionHead<T>& head_;
  const AttentionOperands<T>& op_ = head_.op;
  Range queries_;
  Index keys_;
  T* scores_;
  const std::uint64_t* kept_;
  // The softmax applies the scale at no cost, unless a bias must be added after it, or the scale
  // would change which score is the highest.
  bool scales_first_ = op_.mask.bias != nullptr || op_.scale <= 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
