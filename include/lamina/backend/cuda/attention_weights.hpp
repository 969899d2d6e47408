// Defines the GPU's kernels for the weights of an attention: the dropout mask, the masked softmax
// and their gradients. attention.hpp has the GEMMs around them.
//
// They work on a chunk of the samples and the queries, whose weights have the layout
// [sample][key head][key][head in its group][query]. The reductions are jobs for `reduce_slices`.
#pragma once

#include <cstdint>

#include "lamina/backend/attention.hpp"
#include "lamina/backend/cuda/softmax.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// This is one head of one query, with indices that count from the start of the whole attention.
struct QueryIndex {
  Index sample;
  Index head;
  Index query;
};

template <concepts::Scalar T>
struct AttentionChunk {
  AttentionOperands<T> op;
  Index first_sample;
  Index samples;
  Index first_query;
  Index queries;

  // Returns the number of weights that one key has in one of its heads.
  LAMINA_HOST_DEVICE Index columns() const { return op.group() * queries; }

  // In these slices, each is one head of one query, and a position is a key.
  AxisSlices slices() const {
    return {.outer = samples * op.key_heads, .length = op.keys, .inner = columns()};
  }
  LAMINA_DEVICE QueryIndex query_of(Index slice) const {
    const Index head = slice / queries;
    return {first_sample + head / op.heads, head % op.heads, first_query + slice % queries};
  }
  LAMINA_DEVICE Index offset_of(QueryIndex at, Index key) const {
    const Index matrix = (at.sample - first_sample) * op.key_heads + at.head / op.group();
    return (matrix * op.keys + key) * columns() + at.head % op.group() * queries +
           (at.query - first_query);
  }
};

// Draws a byte of dropout mask for each weight. A thread handles one block of four random numbers.
template <concepts::Scalar T>
struct DrawAttentionDropout {
  AttentionChunk<T> chunk;
  std::uint8_t* kept;

  // A key's numbers for the chunk's queries may start in the middle of a block.
  LAMINA_HOST_DEVICE Index blocks_of_a_key() const { return (chunk.queries + 6) / 4; }

  LAMINA_DEVICE void operator()(Index i) const {
    const AttentionOperands<T>& op = chunk.op;
    const Index row = i / blocks_of_a_key();
    const Index key = row % op.keys;
    const QueryIndex at = chunk.query_of(row / op.keys * chunk.queries);
    const Index first = (at.head * op.keys + key) * op.queries + at.query;
    const Index block = first / 4 + i % blocks_of_a_key();
    const RandomBlock bits = op.random.stream().block(block, op.random.first_sample + at.sample);
    for (Index word = 0; word < 4; ++word) {
      const Index query = 4 * block + word - first;
      if (query < 0 || query >= chunk.queries) continue;
      kept[chunk.offset_of(at, key) + query] = bits[to_size(word)] >= op.dropout.threshold ? 1 : 0;
    }
  }
};

template <concepts::Scalar T>
LAMINA_DEVICE T after_dropout(const Mask<T>& mask, Index i, T value) {
  return mask.kept != nullptr ? value * (mask.scale * static_cast<T>(mask.kept[i])) : value;
}

// Replaces the scaled scores with their softmax over the keys, and applies `dropout`. Hidden keys
// get a weight of zero.
template <concepts::Scalar T>
struct AttentionSoftmax : OnlineSoftmax<T> {
  using typename OnlineSoftmax<T>::State;
  AttentionChunk<T> chunk;
  Mask<T> dropout;
  T* scores;

  // A hidden key's score is not read, since it may be NaN.
  LAMINA_DEVICE T masked_score(ElementIndex element) const {
    const AttentionMask<T>& mask = chunk.op.mask;
    const QueryIndex at = chunk.query_of(element.slice);
    if (element.position >= chunk.op.keys_seen_by(at.query)) return hidden_score<T>;
    if (!mask.exists()) return scores[element.offset];
    const T added = mask.at(mask.offset_of(at.sample, at.head, at.query, element.position));
    return added == hidden_score<T> ? added : scores[element.offset] + added;
  }

  LAMINA_DEVICE State take(ElementIndex element) const {
    const T score = masked_score(element);
    return score == hidden_score<T> ? this->start() : this->of(score, element.position);
  }
  LAMINA_DEVICE void finish(Index /*query*/, State /*state*/) const {}
  LAMINA_DEVICE void write(ElementIndex element, State state) const {
    const T score = masked_score(element);
    const T weight = score == hidden_score<T> ? T(0) : this->probability(score, state);
    scores[element.offset] = after_dropout(dropout, element.offset, weight);
  }
};

// Computes the softmax's backward pass. It turns `gradients` from dy v^T into the gradient of the
// scaled scores. It also applies the dropout to `weights`, ready for computing dv.
template <concepts::Scalar T>
struct AttentionSoftmaxBackward : Summing<double> {
  Mask<T> dropout;
  T* weights;
  T* gradients;

  LAMINA_DEVICE T dp(Index i) const { return after_dropout(dropout, i, gradients[i]); }

  LAMINA_DEVICE double take(ElementIndex element) const {
    return double{weights[element.offset]} * dp(element.offset);
  }
  LAMINA_DEVICE void finish(Index /*query*/, double /*sum*/) const {}
  LAMINA_DEVICE void write(ElementIndex element, double sum) const {
    const T weight = weights[element.offset];
    gradients[element.offset] = weight * (dp(element.offset) - static_cast<T>(sum));
    weights[element.offset] = after_dropout(dropout, element.offset, weight);
  }
};

// Adds the gradient of the scaled scores to that of a real mask. A slice is one element of the
// mask, and its positions cover the axes along which the mask is broadcast.
template <concepts::Scalar T>
struct AddMaskGradient : Summing<double> {
  AttentionChunk<T> chunk;
  const T* gradients;

  AxisSlices slices() const {
    const AttentionMask<T>& mask = chunk.op.mask;
    const Index elements = (mask.samples > 1 ? chunk.samples : 1) * mask.heads *
                           (mask.queries > 1 ? chunk.queries : 1) * mask.keys;
    const Index weights = chunk.samples * chunk.op.heads * chunk.queries * chunk.op.keys;
    return {.length = weights / elements, .inner = elements};
  }

  // Returns a weight's query, and sets its key.
  LAMINA_DEVICE QueryIndex locate(Index slice, Index position, Index& key) const {
    const auto next = [&](Index mask_extent, Index extent) {
      Index& rest = mask_extent > 1 ? slice : position;
      const Index index = rest % extent;
      rest /= extent;
      return index;
    };
    const AttentionMask<T>& mask = chunk.op.mask;
    key = next(mask.keys, chunk.op.keys);
    const Index query = chunk.first_query + next(mask.queries, chunk.queries);
    const Index head = next(mask.heads, chunk.op.heads);
    return {chunk.first_sample + next(mask.samples, chunk.samples), head, query};
  }

  LAMINA_DEVICE double take(ElementIndex element) const {
    Index key = 0;
    const QueryIndex at = locate(element.slice, element.position, key);
    return gradients[chunk.offset_of(at, key)];
  }
  LAMINA_DEVICE void finish(Index slice, double sum) const {
    Index key = 0;
    const QueryIndex at = locate(slice, 0, key);
    const AttentionMask<T>& mask = chunk.op.mask;
    mask.dbias[mask.offset_of(at.sample, at.head, at.query, key)] += static_cast<T>(sum);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
