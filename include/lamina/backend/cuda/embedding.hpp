// Implements embeddings on the GPU.
//
// The backward pass sorts the rows of dy by token, and adds up each token's rows in that order. It
// needs no atomics, and its cost does not depend on the size of the vocabulary. So that no single
// thread has to walk all the rows of a frequent token, the sorted rows are divided into chunks. One
// kernel sums the first token of each chunk, and a second kernel combines those partial sums.
#pragma once

#include <utility>

#include "lamina/backend/cuda/packs.hpp"
#include "lamina/backend/embedding.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// A thread copies N elements, and a row has `packs` such threads.
template <concepts::Scalar T, int N>
struct LookUpTokens {
  EmbeddingOperands<T> o;
  Divisor<dynamic> packs;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index from = o.token(packs.quotient(i)) * o.width + packs.remainder(i) * N;
    Pack<T, N>::load(o.weight + from).store(o.y + i * N);
  }
};

// Writes each row's sort key, which has the token above the row, so that no two keys are equal.
template <concepts::Scalar T>
struct MakeTokenKeys {
  EmbeddingOperands<T> o;
  Index* keys;
  int row_bits;

  LAMINA_DEVICE void operator()(Index row) const { keys[row] = o.token(row) << row_bits | row; }
};

// One round of a merge sort, which is used because Thrust's sorts allocate memory. It merges sorted
// runs of length `run`, a power of two, `ways` at a time. A key's new index in its group of runs is
// the number of smaller keys in that group, which it finds by a binary search in each run.
template <std::integral Key>
struct MergeRuns {
  static constexpr Index ways = 8;

  const Key* from;
  Key* to;
  Index count;
  Index run;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index group = i & -(ways * run);
    Index index = group;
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
      index += low - first;
    }
    to[index] = from[i];
  }
};

// The rows of dy in order of token, divided into chunks.
template <concepts::Scalar T>
struct SortedTokens {
  static constexpr Index chunk = 64;

  EmbeddingOperands<T> o;
  const Index* keys;
  int row_bits;
  Divisor<dynamic> width;
  // `chunk_sums` holds the sum of each chunk's rows for the token that it starts with, as
  // [chunk][column].
  T* chunk_sums;

  LAMINA_DEVICE Index token(Index index) const { return keys[index] >> row_bits; }

  // Sums one column of dy, from the sorted row `index` to the end of that token or of the chunk.
  LAMINA_DEVICE T sum_from(Index index, Index column) const {
    const Index base = token(index) << row_bits;
    const Index end = minimum(o.rows, (index | (chunk - 1)) + 1);
    T sum = 0;
    for (bool more = true; more; index += loads_in_flight) {
      T terms[loads_in_flight];
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < loads_in_flight; ++j) {
        const Index row = index + j < end ? keys[index + j] - base : o.rows;
        more = row < o.rows;
        terms[j] = more ? o.dy[row * o.width + column] : T(0);
      }
      LAMINA_DEVICE_UNROLL
      for (const T term : terms) sum += term;
    }
    return sum;
  }
};

template <concepts::Scalar T>
struct SumChunks {
  SortedTokens<T> sorted;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index first = sorted.width.quotient(i) * SortedTokens<T>::chunk;
    sorted.chunk_sums[i] = sorted.sum_from(first, sorted.width.remainder(i));
  }
};

// Adds each token's total to dweight. Only the threads of a token's first row do any work: they sum
// the token's rows in their own chunk, and add the partial sums of the chunks that follow.
template <concepts::Scalar T>
struct AddTokenSums {
  SortedTokens<T> sorted;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Index chunk = SortedTokens<T>::chunk;
    const EmbeddingOperands<T>& o = sorted.o;
    const Index index = sorted.width.quotient(i);
    const Index column = sorted.width.remainder(i);
    const Index token = sorted.token(index);
    if (token == o.padding || (index > 0 && sorted.token(index - 1) == token)) return;
    T sum = sorted.sum_from(index, column);
    for (Index next = index / chunk + 1; next * chunk < o.rows; ++next) {
      if (sorted.token(next * chunk) != token) break;
      sum += sorted.chunk_sums[next * o.width + column];
    }
    o.dweight[token * o.width + column] += sum;
  }
};

template <concepts::Scalar T, int N>
struct AddToRows {
  const T* x;
  const T* row;
  T* y;
  Divisor<dynamic> packs;

  LAMINA_DEVICE void operator()(Index i) const {
    auto sum = Pack<T, N>::load(x + i * N);
    const auto term = Pack<T, N>::load(row + packs.remainder(i) * N);
    LAMINA_DEVICE_UNROLL
    for (int n = 0; n < N; ++n) sum[n] += term[n];
    sum.store(y + i * N);
  }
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
    cuda::with_pack_width<T>(cuda::has_wide_rows(o.width, o.weight, o.y), [&](auto width) {
      constexpr int n = decltype(width)::value;
      cuda::for_each_index(o.rows * o.width / n,
                           cuda::LookUpTokens<T, n>{o, cuda::divisor_of(o.width / n)});
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& o) {
    using Merge = cuda::MergeRuns<Index>;
    Scratch scratch = take_scratch(queue, o);
    const int row_bits = cuda::bits_for(o.rows);
    cuda::for_each_index(o.rows, cuda::MakeTokenKeys<T>{o, scratch.keys, row_bits});
    for (Index run = 1; run < o.rows; run *= Merge::ways) {
      cuda::for_each_index(o.rows, Merge{scratch.keys, scratch.spare, o.rows, run});
      std::swap(scratch.keys, scratch.spare);
    }
    const cuda::SortedTokens<T> sorted{o, scratch.keys, row_bits, cuda::divisor_of(o.width),
                                       scratch.chunk_sums};
    cuda::for_each_index(count_chunk_sums(o), cuda::SumChunks<T>{sorted});
    cuda::for_each_index(o.rows * o.width, cuda::AddTokenSums<T>{sorted});
  }

  static void add_to_rows(Queue<Cuda> /*queue*/, const Matrix<const T>& x, const T* row, T* y) {
    cuda::with_pack_width<T>(cuda::has_wide_rows(x.columns, x.data, row, y), [&](auto width) {
      constexpr int n = decltype(width)::value;
      cuda::for_each_index(x.rows * x.columns / n,
                           cuda::AddToRows<T, n>{x.data, row, y, cuda::divisor_of(x.columns / n)});
    });
  }

 private:
  struct Scratch {
    Index* keys;
    Index* spare;
    T* chunk_sums;
  };

  static Index count_chunk_sums(const Operands& o) {
    return divide_up(o.rows, cuda::SortedTokens<T>::chunk) * o.width;
  }

  static Scratch take_scratch(Queue<Cuda>& queue, const Operands& o) {
    return {.keys = queue.workspace.take<Index>(o.rows),
            .spare = queue.workspace.take<Index>(o.rows),
            .chunk_sums = queue.workspace.take<T>(count_chunk_sums(o))};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
