// Implements C = A B for a B that was packed in advance, as a Predictor's weights are. It divides
// the work among the threads and does the cache blocking, around the tiles of packed_tiles.hpp.
//
// If A has one or two rows, the time goes to reading B, so each thread streams its share of the
// strips once. Otherwise the loops are as follows, from the outside in:
//   for each block of the rows of A
//     for each block of K            copies a block of A, which stays in the L2 cache
//       for each panel of B          decodes it if it is not plain scalars, and prefetches the next
//         for each register tile
//
// The order of each sum depends only on the shapes, and so not on the thread count.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/gemm/packed_tiles.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Holds what depends on the format, as data, so that the loops are compiled once for all formats.
template <concepts::Scalar T>
struct FormatKernels {
  // A RowTile reads this many strips at once.
  static constexpr Index streams = 4;

  Index (*strip_size)(Index rows);
  void (*encode)(const T* rows, Index steps, T* block);
  void (*decode)(const T* from, Index rows, T* to);
  void (*row_by_strips)(const Matrix<const T>& row, const T* strips, Index stride, T* sums);
  void (*row_by_strip)(const Matrix<const T>& row, const T* strips, Index stride, T* sums);
  bool is_plain;
};

template <PackedFormat F, concepts::Scalar T = typename F::Scalar>
inline constexpr FormatKernels<T> kernels_of_format{
    strip_size<F>,      F::encode,
    decode_rows<F, T>,  RowTile<F, FormatKernels<T>::streams>::run,
    RowTile<F, 1>::run, std::same_as<F, ScalarFormat<T>>};

// A PackedStrips is a packed matrix of `rows` x `columns`, in memory that it does not own.
template <concepts::Scalar T>
class PackedStrips final : public PackedMatrix<T> {
  using P = Packet<T>;

 public:
  PackedStrips(const FormatKernels<T>& format, Index rows, Index columns)
      : format_(&format),
        rows_(rows),
        columns_(columns),
        // An odd number of cache lines spreads the strips over the sets of the cache.
        stride_((divide_up(format.strip_size(rows), line) | 1) * line) {}

  std::size_t bytes() const { return to_size(strips() * stride_) * sizeof(T); }
  void place_at(std::byte* memory) { data_ = reinterpret_cast<T*>(memory); }

  // Stores the part of the matrix that starts at this row and column. Each of its edges must be at
  // a multiple of `packed_block_rows`, or at an edge of the matrix. Several threads may store
  // different parts at once.
  LAMINA_ONE_COPY void store(const Matrix<const T>& part, Index row, Index column) const {
    alignas(alignment) Block block;
    for (Index i = 0; i * P::size < part.columns; ++i) {
      for (Index j = 0; j * packed_block_rows < part.rows; ++j) {
        const Range rows = piece_of(part.rows, j, packed_block_rows);
        if (rows.size() % step_rows != 0) block.fill(T(0));
        pack_panel(submatrix(part, rows, piece_of(part.columns, i, P::size)), block.data(),
                   P::size);
        format_->encode(block.data(), divide_up(rows.size(), step_rows),
                        address(column / P::size + i, row + rows.begin));
      }
    }
  }

  void multiply(const Queue<Cpu>& queue, const Matrix<const T>& a, const Matrix<T>& c,
                const Epilogue<T>& epilogue) const override {
    if (c.rows == 0) return;
    Workspace workspace = queue.workspace;
    const PerPart<T> scratch{workspace, queue.threads, block_scratch<T>};
    const Index panels = divide_up(strips(), panel_packets);
    const Index blocks = divide_up(c.rows, most_rows);
    const Index cost = (c.rows / blocks + streaming_cost) * rows_ * panel_width<T>;
    parallel_for(queue, blocks * panels, cost, [&](Range mine, Index part) {
      for (Index block = mine.begin / panels; block * panels < mine.end; ++block) {
        const Range rows = share_of(c.rows, block, blocks);
        const Range own{(std::max)(mine.begin - block * panels, Index{0}) * panel_packets,
                        (std::min)((mine.end - block * panels) * panel_packets, strips())};
        const Matrix<const T> a_block = submatrix(a, rows, {0, rows_});
        const Matrix<T> c_block = submatrix(c, rows, {0, columns_});
        if (c.rows < least_panel_rows) {
          stream_strips(a_block, own, c_block, epilogue);
        } else {
          multiply_panels(a_block, own, c_block, epilogue, scratch[part]);
        }
      }
    });
  }

  void copy_columns(const Queue<Cpu>& queue, const std::int64_t* indices, Index index_stride,
                    const Matrix<T>& to) const override {
    parallel_for(queue, to.rows, 4 * rows_ * streaming_cost, [&](Range mine, Index /*part*/) {
      alignas(alignment) Block block{};
      for (Index i = mine.begin; i < mine.end; ++i) {
        const std::int64_t index = indices[i * index_stride];
        const bool exists = 0 <= index && index < columns_;
        const auto column = static_cast<Index>(exists ? index : 0);
        for (Index first = 0; first < rows_; first += packed_block_rows) {
          const Index rows = (std::min)(rows_ - first, packed_block_rows);
          format_->decode(address(column / P::size, first), rows, block.data());
          const T* const lane = block.data() + column % P::size;
          T* const out = to.data + i * to.row_stride + first * to.column_stride;
          for (Index k = 0; k < rows; ++k) {
            out[k * to.column_stride] = exists ? lane[k * P::size] : T(0);
          }
        }
      }
    });
  }

 private:
  using Block = std::array<T, to_size(packed_block_rows* P::size)>;

  static constexpr Index line = alignment / sizeof(T);
  // A thread's scratch memory holds one decoded panel, and then a block of A with this many rows.
  static constexpr Index decoded_stride = panel_block_k * P::size + line;
  static constexpr Index most_rows =
      (block_scratch<T> - panel_packets * decoded_stride) / copied_row_stride<T>;
  static_assert(most_rows >= 2 * least_panel_rows && packed_block_rows % P::size == 0);

  Index strips() const { return divide_up(columns_, P::size); }

  // Returns the address of a strip's block that starts at this row.
  T* address(Index strip, Index row) const {
    return data_ + strip * stride_ + format_->strip_size(row);
  }

  // Returns the columns of c that belong to a strip.
  Matrix<T> strip_of(const Matrix<T>& c, Range rows, Index strip) const {
    return submatrix(c, rows, piece_of(columns_, strip, P::size));
  }

  // Computes some strips of a C that has very few rows.
  LAMINA_NOINLINE void stream_strips(const Matrix<const T>& a, Range own, const Matrix<T>& c,
                                     const Epilogue<T>& epilogue) const {
    constexpr Index streams = FormatKernels<T>::streams;
    alignas(alignment) std::array<T, to_size(streams * P::size)> sums;
    while (own.size() > 0) {
      // Each stream goes through `length` consecutive strips, so that its prefetching never
      // restarts. The count is odd for the same reason as the stride is.
      const Index together = own.size() >= streams ? streams : 1;
      const Index most = own.size() / together;
      const Index length = most % 2 == 0 ? most - 1 : most;
      const auto tile = together > 1 ? format_->row_by_strips : format_->row_by_strip;
      for (Index first = own.begin; first < own.begin + length; ++first) {
        for (Index row = 0; row < c.rows; ++row) {
          tile(submatrix(a, {row, row + 1}, {0, rows_}), data_ + first * stride_, length * stride_,
               sums.data());
          for (Index i = 0; i < together; ++i) {
            const Index strip = first + i * length;
            apply_epilogue(sums.data() + i * P::size, 0, strip_of(c, {row, row + 1}, strip),
                           epilogue_from_column(epilogue, strip * P::size));
          }
        }
      }
      own.begin += length * together;
    }
  }

  // Computes some strips of a block of rows of C. They must begin at the start of a panel.
  LAMINA_NOINLINE void multiply_panels(const Matrix<const T>& a, Range own, const Matrix<T>& c,
                                       const Epilogue<T>& epilogue, T* scratch) const {
    T* const copy = scratch + panel_packets * decoded_stride;
    const Index step =
        round_up(divide_up(rows_, divide_up(rows_, panel_block_k)), packed_block_rows);
    for (Index k = 0; k < rows_; k += step) {
      const Index k_size = (std::min)(step, rows_ - k);
      const bool is_last = k + k_size == rows_;
      copy_block(submatrix(a, {0, a.rows}, {k, k + k_size}), copy);
      const Epilogue<T> partial{is_last ? epilogue.bias : nullptr,
                                is_last ? epilogue.activation : Activation::none,
                                k > 0 || epilogue.accumulate};
      for (Index strip = own.begin; strip < own.end; strip += panel_packets) {
        const bool wraps = strip + panel_packets >= own.end && !is_last;
        const T* next = wraps ? address(own.begin, k + step) : address(strip, k);
        if (strip + panel_packets < own.end) next += panel_packets * stride_;
        multiply_panel({copy, c.rows, k_size, copied_row_stride<T>}, strip, k, next, c,
                       epilogue_from_column(partial, strip * P::size), scratch);
      }
    }
  }

  static void copy_block(const Matrix<const T>& a, T* to) {
    if (a.column_stride != 1) return transpose_into(a.transposed(), to, copied_row_stride<T>);
    for (Index row = 0; row < a.rows; ++row) {
      std::copy_n(a.data + row * a.row_stride, a.columns, to + row * copied_row_stride<T>);
    }
  }

  // Multiplies a copied block of A by the panel that starts at this strip and at row k.
  void multiply_panel(const Matrix<const T>& a, Index strip, Index k, const T* next,
                      const Matrix<T>& c, const Epilogue<T>& epilogue, T* decoded) const {
    const Index count = (std::min)(panel_packets, strips() - strip);
    const T* const packed = address(strip, k);
    for (Index i = 0; i < count && !format_->is_plain; ++i) {
      format_->decode(packed + i * stride_, a.columns, decoded + i * decoded_stride);
    }
    const T* const b = format_->is_plain ? packed : decoded;
    const Index stride = format_->is_plain ? stride_ : decoded_stride;
    if ((strip + panel_packets) * P::size > columns_) {
      for (Index i = 0; i < count; ++i) {
        gemm_panels<T>(a, {b + i * stride, P::size, 0}, strip_of(c, {0, c.rows}, strip + i),
                       epilogue_from_column(epilogue, i * P::size));
      }
      return;
    }
    const Matrix<T> panel{c.data + strip * P::size, c.rows, panel_width<T>, c.row_stride};
    cover_panel<T>({a.columns, b, stride, c.row_stride, epilogue.bias, epilogue.accumulate, next,
                    to_size(stride_) * sizeof(T), 0},
                   a.data, c.rows, panel.data, to_size(format_->strip_size(a.columns)) * sizeof(T));
    if (epilogue.activation == Activation::none) return;
    apply_epilogue<T>(panel.data, panel.row_stride, panel, {.activation = epilogue.activation});
  }

  const FormatKernels<T>* format_;
  Index rows_;
  Index columns_;
  Index stride_;
  T* data_ = nullptr;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
