// Embeddings on a GPU. The gradient sorts the rows by token and sums each token's in that order, so
// it needs no atomics, and its cost does not depend on the size of the vocabulary.
#pragma once

#include <utility>

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/embedding.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <concepts::Scalar T>
struct LookUpTokens {
  EmbeddingOperands<T> o;

  LAMINA_DEVICE void operator()(Index i) const {
    o.y[i] = o.weight[o.token(i / o.width) * o.width + i % o.width];
  }
};

// A key is token * rows + row, so no two are equal.
template <concepts::Scalar T>
struct MakeTokenKeys {
  EmbeddingOperands<T> o;
  Index* keys;

  LAMINA_DEVICE void operator()(Index row) const { keys[row] = o.token(row) * o.rows + row; }
};

// One round of a merge sort, because Thrust's sorts allocate. Sorted runs are merged `ways` at a
// time: a key's new place is the number of smaller keys in its group of runs.
template <std::integral Key>
struct MergeRuns {
  static constexpr Index ways = 8;

  const Key* from;
  Key* to;
  Index count;
  Index run;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index group = i - i % (ways * run);
    Index place = group;
    for (Index first = group; first < count && first < group + ways * run; first += run) {
      Index low = first;
      Index high = first + run < count ? first + run : count;
      while (low < high) {
        const Index middle = (low + high) / 2;
        if (from[middle] < from[i]) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      place += low - first;
    }
    to[place] = from[i];
  }
};

// The sorted rows, in chunks, so that no one thread walks all the rows of a common token.
template <concepts::Scalar T>
struct SortedTokens {
  static constexpr Index chunk = 64;

  EmbeddingOperands<T> o;
  const Index* keys;
  T* heads;  // [chunk][column]: the sum for the token that the chunk starts with

  LAMINA_DEVICE Index token(Index place) const { return keys[place] / o.rows; }

  // From `place` to the end of its token's rows or of its chunk.
  LAMINA_DEVICE T sum_from(Index place, Index column) const {
    const Index base = token(place) * o.rows;
    T sum = 0;
    do {
      sum += o.dy[(keys[place] - base) * o.width + column];
      ++place;
    } while (place % chunk != 0 && place < o.rows && keys[place] - base < o.rows);
    return sum;
  }
};

template <concepts::Scalar T>
struct SumChunkHeads {
  SortedTokens<T> sorted;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index width = sorted.o.width;
    sorted.heads[i] = sorted.sum_from(i / width * SortedTokens<T>::chunk, i % width);
  }
};

// The threads of each token's first row finish its sum.
template <concepts::Scalar T>
struct AddTokenSums {
  SortedTokens<T> sorted;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Index chunk = SortedTokens<T>::chunk;
    const EmbeddingOperands<T>& o = sorted.o;
    const Index place = i / o.width;
    const Index column = i % o.width;
    const Index token = sorted.token(place);
    if (token == o.padding || (place > 0 && sorted.token(place - 1) == token)) return;
    T sum = sorted.sum_from(place, column);
    for (Index next = place / chunk + 1; next * chunk < o.rows; ++next) {
      if (sorted.token(next * chunk) != token) break;
      sum += sorted.heads[next * o.width + column];
    }
    o.dweight[token * o.width + column] += sum;
  }
};

template <concepts::Scalar T>
struct AddToRows {
  Matrix<const T> x;
  const T* row;
  T* y;

  LAMINA_DEVICE void operator()(Index i) const { y[i] = x.data[i] + row[i % x.columns]; }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Embeddings<Cuda, T> {
  using Operands = EmbeddingOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, const Operands& o) {
    take_scratch(queue, o);
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> /*queue*/, const Operands& o) {
    cuda::for_each_index(o.rows * o.width, cuda::LookUpTokens<T>{o});
  }

  static void backward(Queue<Cuda> queue, const Operands& o) {
    using Merge = cuda::MergeRuns<Index>;
    Scratch scratch = take_scratch(queue, o);
    cuda::for_each_index(o.rows, cuda::MakeTokenKeys<T>{o, scratch.keys});
    for (Index run = 1; run < o.rows; run *= Merge::ways) {
      cuda::for_each_index(o.rows, Merge{scratch.keys, scratch.spare, o.rows, run});
      std::swap(scratch.keys, scratch.spare);
    }
    const cuda::SortedTokens<T> sorted{o, scratch.keys, scratch.heads};
    cuda::for_each_index(count_heads(o), cuda::SumChunkHeads<T>{sorted});
    cuda::for_each_index(o.rows * o.width, cuda::AddTokenSums<T>{sorted});
  }

  static void add_to_rows(Queue<Cuda> /*queue*/, const Matrix<const T>& x, const T* row, T* y) {
    cuda::for_each_index(x.rows * x.columns, cuda::AddToRows<T>{x, row, y});
  }

 private:
  struct Scratch {
    Index* keys;
    Index* spare;
    T* heads;
  };

  static Index count_heads(const Operands& o) {
    return divide_up(o.rows, cuda::SortedTokens<T>::chunk) * o.width;
  }

  static Scratch take_scratch(Queue<Cuda>& queue, const Operands& o) {
    return {.keys = queue.workspace.take<Index>(o.rows),
            .spare = queue.workspace.take<Index>(o.rows),
            .heads = queue.workspace.take<T>(count_heads(o))};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
