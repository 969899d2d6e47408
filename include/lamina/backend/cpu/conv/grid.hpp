// Implements the loops around the direct convolution's micro-kernel (tile.hpp). They cover a grid
// of positions, such as output pixels, with register tiles, and apply the epilogue (the bias,
// accumulation and activation) as each tile is stored.
//
// The positions are numbered row by row, and a tile takes the next few of them, even if they are in
// several rows or samples. So only the last tile of a grid is partly idle. A panel is a strip of
// the columns of B that is as wide as one tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "lamina/backend/cpu/conv/activation_pass.hpp"
#include "lamina/backend/cpu/conv/bundles.hpp"
#include "lamina/backend/cpu/conv/tile.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// One axis of a grid, with the distances between its positions in A and in C.
struct GridAxis {
  Index count = 1;
  Index a_step = 0;
  Index c_step = 0;
};

// Describes the following computation, for each position of the grid's three axes:
//   c[position][column] = epilogue(sum(a[position] * b[column]))
// The sum is over `loops`, which advance a and b. B must be readable in whole panels.
template <concepts::Scalar T>
struct Grid {
  GridAxis samples{};
  GridAxis down{};
  GridAxis across{};
  // The columns are this bundle's interleaved channels. Its `first` locates it in C and the bias.
  Bundle bundle;
  // Only these columns are computed. They start at the start of a panel.
  Range columns;
  const T* a;
  const T* b;
  // This is the distance from one panel of B to the next.
  Index b_panel;
  SumLoops loops;
  T* c;
  // An epilogue that accumulates has no activation.
  Epilogue<T> epilogue{};
  // If the panels are consecutive in memory, each may be prefetched during the one before it.
  bool prefetches = false;

  Index positions() const { return samples.count * down.count * across.count; }
};

// Computes a whole grid. The micro-kernel stores straight to C if all its columns exist and are in
// order, and the epilogue is only a bias and a ReLU. Otherwise it stores to a buffer.
template <concepts::Scalar T>
class GridLoops {
 public:
  LAMINA_ONE_COPY static void run(const Tile<T>& tile, const Grid<T>& grid) {
    if (grid.positions() == 0) return;
    GridLoops loops{tile, grid};
    // Panels that fit in the L1 cache together form a strip, so that C is written in longer runs.
    const Index panel = (std::max)(Index{1}, grid.loops.steps()) * tile.columns;
    const Index width =
        std::clamp(l1_scalars / panel, Index{1}, widest_strip / tile.columns) * tile.columns;
    for (Index first = grid.columns.begin; first < grid.columns.end; first += width) {
      loops.compute_strip({first, (std::min)(first + width, grid.columns.end)});
    }
  }

 private:
  using P = Packet<T>;
  static constexpr Index l1_scalars = (Index{16} << 10) / sizeof(T);
  static constexpr Index widest_strip = 16 * P::size;

  struct Offsets {
    TileOffsets a;
    TileOffsets c;
  };

  // A position, with its offsets in A and in C.
  struct Cursor {
    Index row = 0;
    Index column = 0;
    Index a = 0;
    Index c = 0;
  };

  GridLoops(const Tile<T>& tile, const Grid<T>& grid)
      : tile_(tile), grid_(grid), job_{.loops = grid.loops} {
    for (Index m = 0; m < most_tile_positions; ++m) {
      in_buffer_[to_size(m)] = m * tile.columns;
      in_one_row_.a[to_size(m)] = m * grid.across.a_step;
      in_one_row_.c[to_size(m)] = m * grid.across.c_step;
    }
    if (grid.epilogue.activation == Activation::relu) job_.lower_bound = 0;
    // Two loops that together walk through memory at a steady pace run faster as one.
    SumLoops& loops = job_.loops;
    if (loops.middle.a_step == loops.inner.count * loops.inner.a_step &&
        loops.middle.b_step == loops.inner.count * loops.inner.b_step) {
      loops.inner.count *= loops.middle.count;
      loops = {.middle = loops.outer, .inner = loops.inner};
    }
  }

  // Moves on by `count` positions, which must not pass the end of the row.
  LAMINA_INLINE void advance(Cursor& at, Index count) const {
    const GridAxis& across = grid_.across;
    const GridAxis& down = grid_.down;
    at.a += count * across.a_step;
    at.c += count * across.c_step;
    at.column += count;
    if (at.column < across.count) return;
    at.column = 0;
    at.a += down.a_step - across.count * across.a_step;
    at.c += down.c_step - across.count * across.c_step;
    if (++at.row < down.count) return;
    at.row = 0;
    at.a += grid_.samples.a_step - down.count * down.a_step;
    at.c += grid_.samples.c_step - down.count * down.c_step;
  }

  // Returns the offsets of the next `count` positions, and moves past them. A tile that has room
  // for more repeats the last.
  LAMINA_INLINE const Offsets& take_positions(Cursor& at, Index count, Index height) {
    if (count == height && at.column + count <= grid_.across.count) {
      advance(at, count);
      return in_one_row_;
    }
    const Cursor first = at;
    for (Index m = 0; m < height; ++m) {
      across_rows_.a[to_size(m)] = at.a - first.a;
      across_rows_.c[to_size(m)] = at.c - first.c;
      if (m + 1 < count || m + 1 == height) advance(at, 1);
    }
    return across_rows_;
  }

  LAMINA_INLINE void compute_strip(Range columns) {
    const Epilogue<T> epilogue = grid_.epilogue;
    const Bundle& bundle = grid_.bundle;
    const Index width = tile_.columns;
    const bool simple =
        bundle.size == 1 && !epilogue.accumulate && epilogue.activation <= Activation::relu;
    const bool long_sums = job_.loops.steps() >= 24;
    if (epilogue.bias != nullptr) {
      std::fill_n(bias_.data(), round_up(columns.size(), width), T(0));
      copy_bundle(bundle, columns, 1, epilogue.bias + bundle.first, 0, bias_.data(), 0);
    }
    const T* const b = grid_.b + columns.begin / width * grid_.b_panel;
    Index left = grid_.positions();
    const std::size_t ahead_per_tile = start_prefetching(columns, left);

    for (Cursor at; left > 0; job_.ahead += ahead_per_tile) {
      const Index height = tile_.heights.next(left);
      const Index count = (std::min)(left, height);
      const auto kernel = height == tile_.heights.most ? tile_.full : tile_.shorter;
      T* const c = grid_.c + bundle.first + at.c;
      job_.a = grid_.a + at.a;
      job_.b = b;
      const Offsets& offsets = take_positions(at, count, height);
      job_.in_a = &offsets.a;
      if (bundle.size > 1) prefetch_results(c, offsets.c, count, bundle.groups * bundle.channels);
      for (Index column = columns.begin; column < columns.end; column += width) {
        const bool in_place = simple && column + width <= columns.end;
        job_.bias = epilogue.bias != nullptr ? bias_.data() + (column - columns.begin) : nullptr;
        job_.c = in_place ? c + column : sums_.data();
        job_.in_c = in_place ? &offsets.c : &in_buffer_;
        if (bundle.size == 1 && long_sums) prefetch_results(c + column, offsets.c, count, width);
        kernel(job_);
        if (!in_place)
          store({column, (std::min)(column + width, columns.end)}, c, offsets.c, count);
        job_.b += grid_.b_panel;
      }
      left -= count;
    }
  }

  // Spreads the prefetching of the next strip over the tiles of this one, and returns the bytes
  // that each tile prefetches for each panel.
  std::size_t start_prefetching(Range columns, Index positions) {
    if (!grid_.prefetches) return 0;
    const Index panel = grid_.b_panel * Index{sizeof(T)};
    const Index steps = (std::max)(Index{1}, job_.loops.steps());
    job_.ahead = to_size(divide_up(columns.size(), tile_.columns) * panel);
    job_.ahead_step = to_size(divide_up(panel, steps * divide_up(positions, tile_.heights.most)));
    return job_.ahead_step * to_size(steps);
  }

  // A tile writes a few channels of each of several pixels, which the hardware does not prefetch.
  LAMINA_INLINE static void prefetch_results(const T* c, const TileOffsets& in_c, Index count,
                                             Index length) {
    for (Index i = 0; i < length; i += Index{alignment / sizeof(T)}) {
      for (Index m = 0; m < count; ++m) prefetch_to_write(c + in_c[to_size(m)] + i);
    }
  }

  // Moves the buffered sums of `count` positions to C, and applies the rest of the epilogue.
  LAMINA_NOINLINE void store(Range columns, T* c, const TileOffsets& in_c, Index count) {
    const Index width = tile_.columns;
    const Epilogue<T> epilogue = grid_.epilogue;
    const Bundle bundle = grid_.bundle;
    T* const sums = sums_.data();
    if (needs_activation_pass(epilogue.activation)) {
      activate_in_place(epilogue.activation, sums, count * width);
    }
    if (bundle.size > 1) {
      for (Index m = 0; m < count; ++m) {
        bundle.separate(sums + m * width, columns.size() / 4,
                        c + in_c[to_size(m)] + columns.begin / 4, epilogue.accumulate);
      }
      return;
    }
    if (!epilogue.accumulate) {
      for (Index m = 0; m < count; ++m) {
        copy_unmasked(sums + m * width, columns.size(), c + in_c[to_size(m)] + columns.begin);
      }
      return;
    }
    for_each_packet<T>(columns.size(), [&](Index i, auto lanes) {
      for (Index m = 0; m < count; ++m) {
        T* to = c + in_c[to_size(m)] + columns.begin + i;
        (P::load(to, lanes) + P::load(sums + m * width + i)).store(to, lanes);
      }
    });
  }

  // A masked store takes over ten cycles on some processors, so this copies overlapping quads.
  LAMINA_INLINE static void copy_unmasked(const T* from, Index count, T* to) {
    if (count < 4) {
      to[0] = from[0];
      to[count / 2] = from[count / 2];
      to[count - 1] = from[count - 1];
      return;
    }
    for (Index i = 0; i < count; i += 4) {
      const Index at = (std::min)(i, count - 4);
      std::memcpy(to + at, from + at, 4 * sizeof(T));
    }
  }

  alignas(alignment) std::array<T, to_size(vector_registers* P::size)> sums_;
  // This holds a strip's biases, in the order of its columns.
  std::array<T, to_size(widest_strip)> bias_;
  const Tile<T>& tile_;
  const Grid<T>& grid_;
  TileJob<T> job_;
  TileOffsets in_buffer_;
  Offsets in_one_row_;
  Offsets across_rows_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
