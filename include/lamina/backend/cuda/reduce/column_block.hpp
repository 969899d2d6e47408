// Divides a matrix among the blocks of a kernel that sums over its rows, as batch norm, the
// gradients of biases and global average pooling do.
//
// A block takes a tile of adjacent columns, and a tall matrix's rows are split among several
// blocks. A thread reads the same N columns of four rows at a time. It adds a few terms in the
// matrix's own type, and all further sums are in double, in an order that the shape fixes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <type_traits>

#include "lamina/backend/cuda/packs.hpp"
#include "lamina/backend/cuda/warp.hpp"
#include "lamina/core/math.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr int column_threads = 512;
inline constexpr int quad_rows = 4;

// The four rows that a thread reads together. Each 16 consecutive rows are interleaved among four
// quads, so that adjacent threads read adjacent rows.
template <int N>
struct RowQuad {
  using Int = IndexFor<N>;
  // The offset of a row that does not exist may wrap around.
  using Offset = std::conditional_t<N == 1, Index, unsigned>;

  // `first_row` counts the rows of the earlier matrices too.
  Int first_row;
  // This many of the block's rows are left, from the quad's first onwards.
  Int rows_left;
  Int column;

  LAMINA_DEVICE bool has(int j) const { return quad_rows * j < rows_left; }
  LAMINA_DEVICE Int row(int j) const { return first_row + quad_rows * j; }
  LAMINA_DEVICE Index offset(int j, Index stride) const {
    const auto narrow = [](auto value) { return static_cast<Offset>(value); };
    return narrow(row(j)) * narrow(stride) + narrow(column);
  }
  // Returns the quad's index, if there is only one matrix.
  LAMINA_DEVICE Int number() const { return (first_row >> 4 << 2) + (first_row & 3); }
};

// Divides consecutive matrices of the same size among blocks.
struct ColumnGrid {
  // Rows are split until there are this many blocks, which is about one for each multiprocessor.
  static constexpr Index enough_blocks = 128;
  // Merging the sums of several blocks takes about as long as reading this many rows in one.
  static constexpr Index most_unsplit_rows = 2048;
  // A taller matrix has tiles of this many columns, which are a cache line of floats. While it fits
  // in the L2 cache its tiles are half as wide, so that each has fewer partial sums to merge.
  static constexpr Index split_tile_columns = 32;
  static constexpr Index most_cached_elements = Index{1} << 21;

  Index matrices;
  Index rows;
  Index columns;
  // A tile is 2^lane_bits threads wide.
  int lane_bits = 0;
  IntDivisor tiles;
  IntDivisor splits;
  // A block takes `share` rows, in which a thread has at most `steps` quads.
  Index share = 0;
  Index steps = 0;

  // `pack` is the number of columns that a thread takes.
  ColumnGrid(Index matrix_count, Index row_count, Index column_count, int pack)
      : matrices(matrix_count), rows(row_count), columns(column_count) {
    const Index quads = divide_up(rows, Index{quad_rows} * quad_rows) * quad_rows;
    const Index packs = (std::max)(Index{1}, columns / pack);
    const bool splittable = rows > most_unsplit_rows;
    const Index width = split_tile_columns / (rows * columns <= most_cached_elements ? 2 : 1);
    Index lanes = splittable ? width / pack : warp_threads;
    while (lanes >= 2 * packs) lanes /= 2;
    // Short matrices get more blocks from narrower tiles, down to a sector of 32 bytes.
    const auto whole_tiles = [&] {
      return (std::max)(Index{1}, matrices) * divide_up(packs, lanes);
    };
    while (!splittable && lanes * pack > 8 && 2 * whole_tiles() <= enough_blocks &&
           2 * lanes * quads > column_threads) {
      lanes /= 2;
    }
    const Index quads_at_once = column_threads / lanes;
    const Index wanted = (std::min)(enough_blocks / whole_tiles(), 2 * quads / quads_at_once);
    const Index parts = splittable ? (std::max)(Index{1}, wanted) : 1;
    lane_bits = std::countr_zero(to_size(lanes));
    tiles = IntDivisor{divide_up(packs, lanes)};
    splits = IntDivisor{parts};
    share = round_up(divide_up(quads, parts), quad_rows) * quad_rows;
    steps = divide_up(share, quads_at_once * quad_rows);
  }

  Index blocks() const { return columns == 0 ? 0 : matrices * tiles.value() * splits.value(); }

  // Returns a bound on how many partial sums of one kind the blocks of one matrix save.
  static constexpr Index most_partials(Index column_count) {
    return (std::max)(column_count, enough_blocks * split_tile_columns);
  }
};

// One thread's view of a block that computes K sums for each column of its tile. The first threads
// of the block each own one column, and receive its totals.
template <concepts::Scalar T, int N, int K>
class ColumnBlock {
 public:
  using Int = IndexFor<N>;
  using Terms = Pack<T, N>[std::size_t{K}];
  struct Sums {
    Pack<double, N> of[std::size_t{K}];
  };

  // An owner may give this many values to the threads that read its column.
  static constexpr int most_constants = 4;
  static constexpr int widest = warp_threads * N;
  static constexpr std::size_t shared_bytes =
      sizeof(double) * (K * N * column_threads + K * widest) + sizeof(T) * most_constants * widest;

  LAMINA_DEVICE ColumnBlock(const ColumnGrid& grid, Index block, int thread, void* shared)
      : grid_(grid), slots_(static_cast<double*>(shared)), thread_(thread) {
    const Division across = grid.tiles.divide(static_cast<int>(block));
    const Division down = grid.splits.divide(across.quotient);
    matrix_ = down.quotient;
    split_ = down.remainder;
    tile_ = across.remainder;
    const auto rows = static_cast<Int>(grid.rows);
    const auto share = static_cast<Int>(grid.share);
    const int quad = thread >> grid.lane_bits;
    const int row = (quad >> 2 << 4) + (quad & 3);
    const Int column = first_column() + lane() * N;
    reads_ = column < columns();
    first_ = RowQuad<N>{matrix_ * rows + split_ * share + row,
                        reads_ ? minimum(share, rows - split_ * share) - row : 0, column};
  }

  LAMINA_DEVICE Int matrix() const { return matrix_; }
  LAMINA_DEVICE bool is_first_split() const { return split_ == 0; }
  // Returns the first of the N columns that this thread reads.
  LAMINA_DEVICE Int column() const { return first_.column; }
  LAMINA_DEVICE bool reads() const { return reads_; }
  LAMINA_DEVICE Int own_column() const { return first_column() + thread_; }
  LAMINA_DEVICE bool owns() const {
    return thread_ < minimum(Int{lanes() * N}, columns() - first_column());
  }

  LAMINA_DEVICE Int steps() const { return static_cast<Int>(grid_.steps); }
  LAMINA_DEVICE RowQuad<N> quad(Int step) const {
    const Int skipped = step * (column_threads * quad_rows >> grid_.lane_bits);
    return RowQuad<N>{first_.first_row + skipped, first_.rows_left - skipped, first_.column};
  }

  // Calls add(quad, terms) for each of this thread's quads, and returns the sums of what it adds.
  // The first row of such a quad always exists.
  template <std::invocable<RowQuad<N>, Terms&> Add>
  LAMINA_DEVICE Sums sum(const Add& add) const {
    constexpr Int steps_before_double = 4;
    Sums sums{};
    for (Int step = 0; quad(step).has(0);) {
      Terms terms{};
      LAMINA_DEVICE_LOOP
      do {
        add(quad(step), terms);
        ++step;
      } while (quad(step).has(0) && (step & (steps_before_double - 1)) != 0);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < K * N; ++i) sums.of[i / N][i % N] += double{terms[i / N][i % N]};
    }
    return sums;
  }

  // Adds up the sums of all the block's threads, for `total`. This is a barrier.
  LAMINA_DEVICE void add_up(const Sums& sums) const {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < K * N; ++i) slots_[i * column_threads + thread_] = sums.of[i / N][i % N];
    __syncthreads();
    // Each warp takes one of the K * N values that every thread has.
    const int i = thread_ / warp_threads;
    const int place = thread_ % warp_threads;
    if (i < K * N) {
      double chains[4] = {};
      LAMINA_DEVICE_UNROLL
      for (int warp = 0; warp < column_threads / warp_threads; ++warp) {
        chains[warp % 4] += slots_[i * column_threads + warp * warp_threads + place];
      }
      double sum = (chains[0] + chains[1]) + (chains[2] + chains[3]);
      for (int mask = lanes(); mask < warp_threads; mask *= 2) sum += shuffle_xor(sum, mask);
      if (place < lanes()) totals()[i / N * widest + place * N + i % N] = sum;
    }
    __syncthreads();
  }

  // Returns sum k of the column that this thread owns.
  LAMINA_DEVICE double total(int k) const { return totals()[k * widest + thread_]; }

  // Saves the block's totals in `partials`, which is [matrix][split][K][column].
  LAMINA_DEVICE void save(double* partials) const {
    if (!owns()) return;
    LAMINA_DEVICE_UNROLL
    for (int k = 0; k < K; ++k) partials[Index{partial(split_, k) + own_column()}] = total(k);
  }

  // Returns this thread's share of the totals that the first `parts` splits saved, for `add_up`.
  LAMINA_DEVICE Sums load(const double* partials, int parts) const {
    Sums sums{};
    if (!reads()) return sums;
    const int stride = column_threads >> grid_.lane_bits;
    LAMINA_DEVICE_LOOP
    for (int part = thread_ >> grid_.lane_bits; part < parts; part += stride) {
      LAMINA_DEVICE_UNROLL
      for (int k = 0; k < K; ++k) {
        const auto saved = Pack<double, N>::load(partials + (partial(part, k) + column()));
        LAMINA_DEVICE_UNROLL
        for (int n = 0; n < N; ++n) sums.of[k][n] += saved[n];
      }
    }
    return sums;
  }

  // Returns true to the last block of this tile that calls it. This is a barrier.
  LAMINA_DEVICE bool is_last(unsigned* counters) const {
    return is_last_block(counters + matrix_ * grid_.tiles.value() + tile_,
                         static_cast<unsigned>(grid_.splits.value()), thread_);
  }

  // An owner publishes value i of its column, which the column's readers may get after a barrier.
  LAMINA_DEVICE void publish(int i, T value) const { constants()[i * widest + thread_] = value; }
  LAMINA_DEVICE Pack<T, N> published(int i) const {
    return load_if<N>(reads(), constants(), i * widest + lane() * N);
  }

 private:
  LAMINA_DEVICE int lanes() const { return 1 << grid_.lane_bits; }
  LAMINA_DEVICE int lane() const { return thread_ & (lanes() - 1); }
  LAMINA_DEVICE Int columns() const { return static_cast<Int>(grid_.columns); }
  LAMINA_DEVICE Int first_column() const { return Int{tile_} * (N << grid_.lane_bits); }
  LAMINA_DEVICE Int partial(int part, int k) const {
    return ((matrix_ * grid_.splits.value() + part) * K + k) * columns();
  }
  LAMINA_DEVICE double* totals() const { return slots_ + K * N * column_threads; }
  LAMINA_DEVICE T* constants() const { return reinterpret_cast<T*>(totals() + K * widest); }

  const ColumnGrid& grid_;
  double* slots_;
  RowQuad<N> first_;
  bool reads_;
  int thread_;
  int matrix_;
  int split_;
  int tile_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
