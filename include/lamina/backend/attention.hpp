// Declares the backend interface for multi-head scaled dot-product attention. attention_kernels.hpp
// includes the implementations, and operations.hpp gives the conventions that all operations
// follow.
#pragma once

#include <cstdint>
#include <limits>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This is the score of a key that a query does not attend to.
template <concepts::Scalar T>
inline constexpr T hidden_score = -std::numeric_limits<T>::infinity();

// The queries, the keys or the values of an attention, laid out as [sample][position][head][depth].
// Positions are `stride` elements apart, so the three may be parts of one array.
template <concepts::Scalar T>
struct AttentionInput {
  const T* data = nullptr;
  Index stride = 0;
  // The gradient has the same layout, and is null if it is not wanted.
  T* gradient = nullptr;
};

// A mask has either a flag or a real bias for each (sample, head, query, key). Its array is
// contiguous, and it is broadcast along any axis whose extent is 1.
template <concepts::Scalar T>
struct AttentionMask {
  Index samples = 1;
  Index heads = 1;
  Index queries = 1;
  Index keys = 1;
  const std::uint8_t* flags = nullptr;
  // A nonzero flag hides its key if this is set, as for padding. Otherwise a zero flag hides it.
  bool flags_hide = false;
  const T* bias = nullptr;
  T* dbias = nullptr;

  LAMINA_HOST_DEVICE bool exists() const { return flags != nullptr || bias != nullptr; }
  Index size() const { return samples * heads * queries * keys; }

  LAMINA_HOST_DEVICE Index offset_of(Index sample, Index head, Index query, Index key) const {
    const Index matrix = (samples > 1 ? sample * heads : 0) + (heads > 1 ? head : 0);
    return (matrix * queries + (queries > 1 ? query : 0)) * keys + (keys > 1 ? key : 0);
  }

  // Returns what is added to a scaled score. The mask must exist.
  LAMINA_HOST_DEVICE T at(Index offset) const {
    if (bias != nullptr) return bias[offset];
    return (flags[offset] != 0) == flags_hide ? hidden_score<T> : T(0);
  }
};

// The forward pass may save this many numbers about each softmax.
inline constexpr Index attention_statistics = 2;

// The sizes and arrays of an attention. For each head of each sample, where m is the scaled dropout
// mask and * multiplies elementwise:
//   forward    p = softmax(scale q k^T + bias)    y = (p * m) v
//   backward   dv = (p * m)^T dy                  dp = (dy v^T) * m
//              dbias = p * (dp - sum(p * dp)), with the sum taken over the keys
//              dq = scale dbias k                 dk = scale dbias^T q
//
// The backward pass computes p and draws m again, so no memory grows with the square of the length.
// A query that can see no key gets weights of zero. Every extent must be at least 1.
template <concepts::Scalar T>
struct AttentionOperands {
  Index batch = 0;
  Index queries = 0;
  Index keys = 0;
  Index heads = 0;
  // Each head of the keys and values serves `group()` consecutive heads of the queries.
  Index key_heads = heads;
  // These are the numbers of features in one head of the queries or keys, and of the values.
  Index depth = 0;
  Index value_depth = depth;
  T scale = 1;
  // If `causal` is set, query i attends only to the keys up to i + `first_position`.
  bool causal = false;
  Index first_position = 0;
  AttentionMask<T> mask{};
  // Dropout applies if its threshold is not zero, and uses only that and its scale. A sample's
  // random numbers are in the order [head][key][query].
  Mask<T> dropout{};
  RandomSource random{};
  AttentionInput<T> q{};
  AttentionInput<T> k{};
  AttentionInput<T> v{};
  // `y` and `dy` are contiguous, with the layout [sample][query][head][value_depth].
  T* y = nullptr;
  const T* dy = nullptr;
  // If a backward pass follows, this has room for `attention_statistics` numbers for each (sample,
  // head, query). A GPU's backward pass reads those and y, and the CPU's reads neither.
  T* statistics = nullptr;

  LAMINA_HOST_DEVICE Index group() const { return heads / key_heads; }
  LAMINA_HOST_DEVICE bool drops() const { return dropout.threshold != 0; }

  // Returns how many of the first keys the causal rule lets a query see.
  LAMINA_HOST_DEVICE Index keys_seen_by(Index query) const {
    const Index end = query + first_position + 1;
    if (!causal || end > keys) return keys;
    return end > 0 ? end : 0;
  }
};

// Each device specialises this with forward(queue, operands), backward(queue, operands) and
// workspace(queue, operands, training).
template <concepts::Device D, concepts::Scalar T>
struct Attention;

}  // namespace lamina::inline LAMINA_ISA::detail
