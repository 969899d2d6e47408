// Matrix products, row sums and transposition on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "lamina/backend/cpu/grid.hpp"
#include "lamina/backend/cpu/packing.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::detail {
namespace cpu::inline LAMINA_ISA {

// The number of rows is known only at run time, so each width of panel has a tall tile for most of
// them and two short ones for the rest.
template <concepts::Scalar T, Index Packets>
inline constexpr std::array<Tile<T>, 3> product_tiles{
    tile_of<T, TileShape{(std::min)(most_tile_rows, most_tile_positions(Packets)), 1, Packets}>,
    tile_of<T, TileShape{2, 1, Packets}>, tile_of<T, TileShape{1, 1, Packets}>};

// A product goes through B in panels of this size, each of which stays in the second-level cache.
inline constexpr Index panel_packets = vector_registers / 8;
inline constexpr Index panel_depth = 384;
template <concepts::Scalar T>
inline constexpr Index panel_width = panel_packets * Packet<T>::size;

template <concepts::Scalar T>
const std::array<Tile<T>, 3>& tiles_for(Index columns) {
  const Index packets = divide_up(columns, Packet<T>::size);
  if constexpr (panel_packets == 4) {
    if (packets == 4) return product_tiles<T, 4>;
    if (packets == 3) return product_tiles<T, 3>;
  }
  return packets == 2 ? product_tiles<T, 2> : product_tiles<T, 1>;
}

// c = epilogue(a b), where b is at most one panel.
template <concepts::Scalar T>
void multiply_panel(const Matrix<const T>& a, Matrix<const T> b, const Matrix<T>& c,
                    const Epilogue<T>& epilogue, T* scratch) {
  const auto& tiles = tiles_for<T>(b.columns);
  const Index width = tiles[0].columns;
  const bool readable = b.column_stride == 1 && b.columns == width;
  const bool worth_packing = b.row_stride != width && a.rows > 2 * tiles[0].rows;
  if (!readable || worth_packing) {
    pack_panel(b, scratch, width);
    b = {scratch, b.rows, b.columns, width};
  }

  Index row = 0;
  for (const Tile<T>& tile : tiles) {
    const Index height = (a.rows - row) / tile.rows * tile.rows;
    if (height == 0) continue;
    multiply_grid(tile, {.height = height,
                         .width = 1,
                         .columns = c.columns,
                         .a = a.data + row * a.row_stride,
                         .a_row = a.row_stride,
                         .b = b.data,
                         .b_panel = 0,
                         .walk = {.inner = {b.rows, a.column_stride, b.row_stride}},
                         .c = c.data + row * c.row_stride,
                         .c_row = c.row_stride,
                         .c_step = 0,
                         .epilogue = epilogue});
    row += height;
  }
}

// The same, where b is one panel wide and of any depth.
template <concepts::Scalar T>
void multiply_strip(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                    const Epilogue<T>& epilogue, T* scratch) {
  const Index panels = (std::max)(Index{1}, divide_up(b.rows, panel_depth));
  for (Index panel = 0; panel < panels; ++panel) {
    const Range depth = share_of(b.rows, panel, panels);
    Epilogue<T> partial = panel == panels - 1 ? epilogue : Epilogue<T>{};
    partial.accumulate = panel > 0 || epilogue.accumulate;
    multiply_panel(block_of(a, {0, a.rows}, depth), block_of(b, depth, {0, b.columns}), c, partial,
                   scratch);
  }
}

}  // namespace cpu::inline LAMINA_ISA

template <concepts::Scalar T>
struct Matrices<Cpu, T> {
  // For any product.
  static std::size_t workspace(Queue<Cpu> queue) {
    take_panels(queue);
    return queue.workspace.used();
  }

  // No sum is split between threads, so the result does not depend on their number.
  LAMINA_NOINLINE static void multiply(Queue<Cpu> queue, Matrix<const T> a, Matrix<const T> b,
                                       const Matrix<T>& c, const Epilogue<T>& epilogue) {
    if (c.rows == 0 || c.columns == 0) return;
    // Operands of no depth may be null, and a null pointer takes no offset.
    if (a.columns == 0) a.row_stride = b.column_stride = 0;
    const cpu::PerPart<T> panels = take_panels(queue);
    // Every band of rows packs the same panels again, so rows are cut only as much as it takes to
    // give the threads equal work.
    const Index strips = divide_up(c.columns, cpu::panel_width<T>);
    const Index cost = c.rows * a.columns * round_up(c.columns, cpu::Packet<T>::size);
    const Index parts = cpu::parts_for(queue, strips * c.rows, cost / (strips * c.rows));
    const bool even = c.columns % cpu::panel_width<T> == 0;
    const Index bands = strips >= 8 * parts ? 1 : parts / (even ? std::gcd(strips, parts) : 1);

    const Index tasks = bands * strips;
    cpu::parallel_for(queue, tasks, divide_up(cost, tasks), [&](Range mine, Index part) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Range rows = share_of(c.rows, task / strips, bands);
        const Range columns = cpu::piece_of(c.columns, task % strips, cpu::panel_width<T>);
        Epilogue<T> shifted = epilogue;
        if (shifted.bias != nullptr) shifted.bias += columns.begin;
        cpu::multiply_strip(cpu::block_of(a, rows, {0, a.columns}),
                            cpu::block_of(b, {0, b.rows}, columns), cpu::block_of(c, rows, columns),
                            shifted, panels[part]);
      }
    });
  }

  // The rows of a are contiguous.
  LAMINA_NOINLINE static void add_rows(Queue<Cpu> queue, const Matrix<const T>& a, T* sums) {
    using P = cpu::Packet<T>;
    const Index cost = a.rows * P::size * cpu::streaming_cost;
    cpu::parallel_for(queue, divide_up(a.columns, P::size), cost, [&](Range mine, Index /*part*/) {
      for (Index packet = mine.begin; packet < mine.end; ++packet) {
        const Range columns = cpu::piece_of(a.columns, packet, P::size);
        P total = T(0);
        for (Index row = 0; row < a.rows; ++row) {
          total += P::load(a.data + row * a.row_stride + columns.begin, columns.size());
        }
        total += P::load(sums + columns.begin, columns.size());
        total.store(sums + columns.begin, columns.size());
      }
    });
  }

  LAMINA_NOINLINE static void transpose(Queue<Cpu> queue, const T* in, T* out, Index count,
                                        Index rows, Index columns) {
    const Index size = rows * columns;
    cpu::parallel_for(queue, count, size * cpu::streaming_cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) {
        cpu::transpose_into<T>({in + i * size, rows, columns}, out + i * size, rows);
      }
    });
  }

 private:
  static cpu::PerPart<T> take_panels(Queue<Cpu>& queue) {
    return {queue.workspace, queue.threads, cpu::panel_depth * cpu::panel_width<T>};
  }
};

}  // namespace lamina::detail
