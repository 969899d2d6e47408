// Gives the CPU's attention kernels one head of an attention's arrays as matrices, and its mask as
// SIMD vectors.
#pragma once

#include <array>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cpu/simd/bit_masks.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// One head of the queries of one sample, with the keys and values that it reads.
template <concepts::Scalar T>
struct AttentionHead {
  using P = Packet<T>;

  const AttentionOperands<T>& op;
  Index sample;
  Index head;

  // These view the head's features at some positions, in an input or in its gradient.
  template <concepts::ViewElement E>
  Matrix<E> q(E* data, Range queries) const {
    return rows(data, op.q.stride, sample * op.queries, queries, head, op.depth);
  }
  template <concepts::ViewElement E>
  Matrix<E> k(E* data, Range keys) const {
    return rows(data, op.k.stride, sample * op.keys, keys, head / op.group(), op.depth);
  }
  template <concepts::ViewElement E>
  Matrix<E> v(E* data, Range keys) const {
    return rows(data, op.v.stride, sample * op.keys, keys, head / op.group(), op.value_depth);
  }
  template <concepts::ViewElement E>
  Matrix<E> y(E* data, Range queries) const {
    return rows(data, op.heads * op.value_depth, sample * op.queries, queries, head,
                op.value_depth);
  }

  Index mask_offset(Index query, Index key) const {
    return op.mask.offset_of(sample, head, query, key);
  }

  // Returns `keys` without the last ones, if the mask hides those from this query.
  Range without_hidden_end(Index query, Range keys) const {
    while (op.mask.exists() && keys.end > keys.begin &&
           op.mask.at(mask_offset(query, keys.end - 1)) == hidden_score<T>) {
      --keys.end;
    }
    return keys;
  }

  // Returns what the mask adds to a query's scores for `count` keys, which are at most a vector.
  LAMINA_INLINE P mask_of(Index query, Index first_key, Index count) const {
    const AttentionMask<T>& mask = op.mask;
    const Index offset = mask_offset(query, first_key);
    if (mask.keys == 1) return mask.at(offset);
    if (count < P::size) {
      std::array<T, to_size(P::size)> added{};
      for (Index i = 0; i < count; ++i) added[to_size(i)] = mask.at(offset + i);
      return P::load(added.data());
    }
    if (mask.bias != nullptr) return P::load(mask.bias + offset);
    return where(equal(load_bytes<T>(mask.flags + offset), P(0)),
                 P(mask.flags_hide ? T(0) : hidden_score<T>),
                 P(mask.flags_hide ? hidden_score<T> : T(0)));
  }

  // Returns score * scale + added. A hidden key's score is replaced, since it may be NaN.
  LAMINA_INLINE static P masked(P score, P scale, P added) {
    return where(equal(added, P(hidden_score<T>)), added, multiply_add(score, scale, added));
  }

 private:
  template <concepts::ViewElement E>
  static Matrix<E> rows(E* data, Index stride, Index first_row, Range positions, Index its_head,
                        Index depth) {
    return {data + (first_row + positions.begin) * stride + its_head * depth, positions.size(),
            depth, stride};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
