// Defines the inner step of the GPU's implicit GEMM: a warp multiplies its rows of A by its columns
// of B, both in shared memory, and keeps the sums in registers. `FmaWarp` does that with ordinary
// multiply-adds, and `TensorWarp` on the tensor cores.
//
// A line is a row of A or a column of B, and the depth is the axis along which they are multiplied.
// Shared memory holds slabs, each of which has 16 positions of the depth for all the tile's lines.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/tensor_cores.hpp"
#include "lamina/core/element.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr int slab_depth = 16;

// Returns elements k and k + 1 of two lines, interleaved.
template <class E>
LAMINA_DEVICE Pack<E, 4> interleave(const Pack<E, 4>& first, const Pack<E, 4>& second, int k) {
  return Pack<E, 4>{{first.at[k], second.at[k], first.at[k + 1], second.at[k + 1]}};
}

// The layout of a slab of `Lines` lines. It is contiguous along the same axis as the operand is in
// global memory, so that nothing is transposed.
//
// `Lanes` threads of a warp divide the warp's lines, and each takes runs of `Run` adjacent ones.
// The padding and the order of the rows let a warp read with no bank conflicts.
//
// If `Paired` is set, rows that are 8 apart hold the words of their two lines interleaved. That is
// the order of A's registers in the tensor cores' instruction, so no word has to be moved.
template <class E, int Lines, bool AlongDepth, bool TensorCores, int Lanes, int Run,
          bool Paired = false>
struct Slab {
  using Element = E;
  static constexpr int lines = Lines;
  static constexpr bool paired = Paired;
  static constexpr int padded_depth = TensorCores ? slab_depth : slab_depth + 4;
  static constexpr int stride = AlongDepth ? padded_depth : Lines + 8;
  static constexpr int size = (AlongDepth ? Lines : slab_depth) * stride;

  // Returns the i-th line of a lane.
  LAMINA_DEVICE static constexpr int line_of(int lane, int i) {
    return i / Run * (Lanes * Run) + lane * Run + i % Run;
  }
  // Returns the line that a row holds, in a slab whose rows are lines.
  LAMINA_DEVICE static constexpr int line_in_row(int row) {
    return line_of(row % Lanes, row / Lanes);
  }
  // Returns the row that holds a position of the depth, in a slab whose rows are such positions.
  LAMINA_DEVICE static constexpr int row_of_depth(int k) {
    return TensorCores ? k % 4 * 4 + k / 4 : k;
  }

  // Reads positions 4 quad to 4 quad + 3 of each of a lane's lines. The warp's lines begin at
  // `first`.
  template <std::size_t Count>
  LAMINA_DEVICE static void read(Pack<E, 4> (&to)[Count], const E* slab, int first, int lane,
                                 int quad) {
    constexpr int count = Count;
    if constexpr (AlongDepth) {
      const E* from = slab + (first + lane) * stride + 4 * quad;
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < count; ++i) to[i] = Pack<E, 4>::load(from + i * Lanes * stride);
    } else {
      const E* from = slab + (TensorCores ? quad : 4 * quad) * stride + first + lane * Run;
      LAMINA_DEVICE_UNROLL
      for (int k = 0; k < 4; ++k) {
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < count; i += Run) {
          const auto run = Pack<E, Run>::load(from + row_of_depth(k) * stride + i * Lanes);
          LAMINA_DEVICE_UNROLL
          for (int j = 0; j < Run; ++j) to[i + j].at[k] = run.at[j];
        }
      }
    }
  }
};

// The part of the result that one block computes, and the number of warps that divide its rows.
template <int Rows, int Columns, int RowWarps, int Warps = 4>
struct Tile {
  static constexpr int threads = Warps * warp_threads;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int row_warps = RowWarps;
  static constexpr int warp_rows = Rows / RowWarps;
  static constexpr int warp_columns = Columns * RowWarps / Warps;
  // In both kinds of warp, a thread has this many rows, and in each this many runs of 4 columns.
  static constexpr int thread_rows = warp_rows / 8;
  static constexpr int thread_packs = warp_columns / 16;
  static_assert(warp_rows % 16 == 0 && warp_columns % 16 == 0);
};

template <concepts::Scalar T, class Shape, bool AAlongDepth, bool BAlongDepth>
struct FmaWarp {
  static constexpr int rows = Shape::thread_rows;
  static constexpr int columns = 4 * Shape::thread_packs;
  using A = Slab<T, Shape::rows, AAlongDepth, false, 8, AAlongDepth ? 1 : (std::min)(rows, 4)>;
  using B = Slab<T, Shape::columns, BAlongDepth, false, 4, 4>;
  // One iteration loads this many slabs' worth of global memory, and stores this many slabs.
  static constexpr int loaded = 1;
  static constexpr int stored = 1;

  Pack<T, 4> sums[std::size_t{rows}][std::size_t{Shape::thread_packs}] = {};

  // Returns what a thread stores in slab `s`, given what it has loaded for this iteration.
  LAMINA_DEVICE static Pack<T, 4> rounded(const Pack<T, 4>* values, int s) { return values[s]; }

  LAMINA_DEVICE void add(const T* a, const T* b, int first_row, int first_column, int lane) {
    LAMINA_DEVICE_UNROLL
    for (int quad = 0; quad < slab_depth / 4; ++quad) {
      Pack<T, 4> left[std::size_t{rows}];
      Pack<T, 4> right[std::size_t{columns}];
      A::read(left, a, first_row, lane / 4, quad);
      B::read(right, b, first_column, lane % 4, quad);
      // Only four of the columns need to be in registers at a time.
      LAMINA_DEVICE_UNROLL
      for (int pack = 0; pack < Shape::thread_packs; ++pack) {
        LAMINA_DEVICE_UNROLL
        for (int k = 0; k < 4; ++k) {
          LAMINA_DEVICE_UNROLL
          for (int i = 0; i < rows; ++i) {
            LAMINA_DEVICE_UNROLL
            for (int j = 0; j < 4; ++j)
              sums[i][pack].at[j] += left[i].at[k] * right[4 * pack + j].at[k];
          }
        }
      }
    }
  }

  // Returns four adjacent sums of the thread's i-th row, which begin at `column_of(lane, pack)`.
  LAMINA_DEVICE Pack<T, 4> result(int i, int pack) const { return sums[i][pack]; }
  LAMINA_DEVICE static int column_of(int lane, int pack) { return B::line_of(lane % 4, 4 * pack); }
};

// The order of the depth does not matter to a sum, so a thread gives its four adjacent words to two
// instructions, and a bfloat16 word pairs positions that are 16 apart.
template <Precision P, class Shape, bool AAlongDepth, bool BAlongDepth>
struct TensorWarp {
  static constexpr int rows = Shape::thread_rows;
  static constexpr int columns = Shape::warp_columns / 8;
  static constexpr int run = (std::min)(columns, 4);
  using A = Slab<Word, Shape::rows, AAlongDepth, true, 8, AAlongDepth ? 1 : 2, AAlongDepth>;
  using B = Slab<Word, Shape::columns, BAlongDepth, true, 8, run>;
  static constexpr int loaded = 2;
  static constexpr int stored = P == Precision::tf32 ? 2 : 1;

  Pack<float, 4> sums[std::size_t{rows / 2}][std::size_t{columns}] = {};

  LAMINA_DEVICE static Pack<Word, 4> rounded(const Pack<float, 4>* values, int s) {
    Pack<Word, 4> words;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      words.at[i] = P == Precision::tf32 ? to_tf32(values[s].at[i])
                                         : to_bf16_pair(values[0].at[i], values[1].at[i]);
    }
    return words;
  }

  LAMINA_DEVICE void add(const Word* a, const Word* b, int first_row, int first_column, int lane) {
    Pack<Word, 4> left[std::size_t{rows}];
    Pack<Word, 4> right[std::size_t{columns}];
    A::read(left, a, first_row, lane / 4, lane % 4);
    B::read(right, b, first_column, lane / 4, lane % 4);
    LAMINA_DEVICE_UNROLL
    for (int k = 0; k < 4; k += 2) {
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < columns; ++j) {
        const Pack<Word, 2> column{{right[j].at[k], right[j].at[k + 1]}};
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < rows; i += 2) {
          const auto two_rows = A::paired ? left[i + k / 2] : interleave(left[i], left[i + 1], k);
          multiply_add<P>(sums[i / 2][j], two_rows, column);
        }
      }
    }
  }

  // A thread's sums are those of the columns that lanes 2t and 2t + 1 have read.
  LAMINA_DEVICE Pack<float, 4> result(int i, int pack) const {
    Pack<float, 4> four;
    LAMINA_DEVICE_UNROLL
    for (int e = 0; e < 4; ++e) {
      const int n = 4 * pack + e;
      four.at[e] = sums[i / 2][n / (2 * run) * run + n % run].at[i % 2 * 2 + n / run % 2];
    }
    return four;
  }
  LAMINA_DEVICE static int column_of(int lane, int pack) {
    const int n = 4 * pack;
    return B::line_of(lane % 4 * 2 + n / run % 2, n / (2 * run) * run);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
