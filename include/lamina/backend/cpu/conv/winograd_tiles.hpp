// How Winograd's convolution cuts images into tiles, and where it keeps their transforms.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "lamina/backend/cpu/conv/slab.hpp"
#include "lamina/backend/cpu/conv/winograd_outliers.hpp"
#include "lamina/backend/cpu/conv/winograd_transforms.hpp"
#include "lamina/backend/geometry.hpp"
#include "lamina/core/device.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

// A slab for each position of a transformed square.
template <concepts::Scalar T>
struct Stack {
  T* data;
  Index rows;
  Index columns;
  // An odd number of packets keeps the slabs, and their packets of columns, out of each other's
  // sets of the cache.
  Index pitch = (round_up(rows, Packet<T>::size) + 1) * Packet<T>::size;
  Index step = (divide_up(columns, Packet<T>::size) * pitch) | Packet<T>::size;

  Index size() const { return positions * step; }
  Slab<T> operator[](Index position) const {
    return {data + position * step, rows, columns, pitch};
  }

  // These go through one packet of each slab in turn.
  auto reader(Index row, Index column) const {
    return [at = (*this)[0].at(row, column), by = step](Index position) mutable {
      if (position > 0) at += by;
      return Packet<T>::load(at);
    };
  }
  auto writer(Index row, Index column) const {
    return [at = (*this)[0].at(row, column), by = step](Index position, Packet<T> value) mutable {
      if (position > 0) at += by;
      value.store(at);
    };
  }

  LAMINA_NOINLINE void clear(Index row) const {
    for (Index column = 0; column < columns; column += Packet<T>::size) {
      for (Index i = 0; i < positions; ++i) Packet<T>(0).store((*this)[i].at(row, column));
    }
  }

  Stack in(T* memory) const { return {memory, rows, columns, pitch, step}; }
  Stack first(Index count) const { return {data, count, columns, pitch, step}; }
};

// The tiles along one axis. Dilation makes several lattices that never meet, so a tile's outputs
// are that far apart, and as many tiles interleave.
struct TileRow {
  Index length;
  Index side;
  Index gap;
  Index count;

  constexpr explicit TileRow(const WindowAxis& slide)
      : length(slide.out()),
        side(points + 1 - slide.kernel),
        gap(slide.dilation),
        count(length / (side * gap) * gap + (std::min)(length % (side * gap), gap)) {}

  // A tile's first output.
  Index start(Index tile) const {
    return gap == 1 ? tile * side : tile / gap * side * gap + tile % gap;
  }
};

struct Corner {
  Index sample;
  Index row;  // of tiles
  Index column;
};

// Tiles are numbered row by row through the whole batch.
struct Tiling {
  Geometry g;
  TileRow y;
  TileRow x;
  Index down;
  Index across;
  Index per_sample;
  Index row_size;  // room for a row of the input or of the output

  constexpr explicit Tiling(const Geometry& geometry)
      : g(geometry),
        y(g.y),
        x(g.x),
        down(y.count),
        across(x.count),
        per_sample(down * across),
        row_size(
            round_up((std::max)(g.x.in * g.in_channels, x.length * g.out_channels), alignment)) {}

  Corner corner(Index tile) const {
    return {tile / per_sample, tile / across % down, tile % across};
  }

  void advance(Corner& corner) const {
    if (++corner.column < across) return;
    corner.column = 0;
    if (++corner.row == down) corner = {corner.sample + 1, 0, 0};
  }

  LAMINA_NOINLINE DirectTile direct(Index tile) const {
    const auto [sample, row, column] = corner(tile);
    const Index top = y.start(row);
    const Index left = x.start(column);
    return {{sample, g.y.start(top), g.x.start(left), y.gap, x.gap, g.y.in, g.x.in, g.in_channels},
            {sample, top, left, y.gap, x.gap, y.length, x.length, g.out_channels},
            g.y.kernel};
  }

  // Rows of the input, numbered through the whole batch.
  Index input_row(const Corner& corner) const {
    return corner.sample * g.y.in + g.y.start(y.start(corner.row));
  }
  Index input_end(const Corner& corner) const {
    return input_row(corner) + (points - 1) * y.gap + 1;
  }
  Range input_rows(Index sample) const { return {sample * g.y.in, (sample + 1) * g.y.in}; }
};

// Asks for the next block's pixels a little at a time during the products, which leave the memory
// idle. The transforms would otherwise do nothing but wait for it.
template <concepts::Scalar T>
class Lookahead {
 public:
  // `images` has `size` elements for each sample, or is null.
  Lookahead(const Tiling& tiling, Range block, Index end, const T* images, Index size) {
    if (images == nullptr) return;
    // Memory goes row by row, and a tile needs several rows at once.
    const auto place = [&](Index tile) {
      return images + (std::min)(tile + tiling.across, end) * size / tiling.per_sample;
    };
    next_ = place(block.end);
    lines_ = (place(block.end + block.size()) - next_) / line;
    each_turn_ = divide_up(lines_, positions);
  }

  LAMINA_INLINE void take_turn() {
    const Index count = (std::min)(each_turn_, lines_);
    for (Index i = 0; i < count; ++i, next_ += line) prefetch_ahead(next_, 0);
    lines_ -= count;
  }

 private:
  static constexpr Index line = alignment / sizeof(T);

  const T* next_ = nullptr;
  Index lines_ = 0;
  Index each_turn_ = 0;
};

// A square of pixels in a batch of images. A row beyond the edge is a spare row, so only columns
// need a test.
template <Index Side, concepts::ViewElement T>
struct Square {
  using P = Packet<std::remove_const_t<T>>;

  std::array<T*, to_size(Side)> rows;
  Index left;
  Index gap;
  Index width;
  Index channels;

  // Rows are numbered through the whole batch, and only those in `real` are used.
  LAMINA_INLINE void find_rows(T* images, Range real, Index top, Index row_gap, T* spare) {
    LAMINA_UNROLL
    for (Index i = 0; i < Side; ++i) {
      const Index y = top + i * row_gap;
      const bool inside = y >= real.begin && y < real.end;
      rows[to_size(i)] = inside ? images + y * width * channels : spare;
    }
  }

  // Pixels are numbered column by column.
  LAMINA_INLINE bool has(Index pixel) const {
    return to_size(left + pixel / Side * gap) < to_size(width);
  }
  LAMINA_INLINE T* at(Index pixel, Index channel) const {
    return rows[to_size(pixel % Side)] + ((left + pixel / Side * gap) * channels + channel);
  }
  LAMINA_INLINE P load(Index pixel, Index channel, auto lanes) const {
    return has(pixel) ? P::load(at(pixel, channel), lanes) : P(0);
  }
};

template <Index Side, concepts::ViewElement T>
LAMINA_INLINE Square<Side, T> outputs_at(const Tiling& tiling, const Corner& corner, T* images,
                                         T* spare) {
  const Index first = corner.sample * tiling.y.length;
  Square<Side, T> square{
      {}, tiling.x.start(corner.column), tiling.x.gap, tiling.x.length, tiling.g.out_channels};
  square.find_rows(images, {first, first + tiling.y.length}, first + tiling.y.start(corner.row),
                   tiling.y.gap, spare);
  return square;
}

template <concepts::ViewElement T>
LAMINA_INLINE Square<points, T> inputs_at(const Tiling& tiling, const Corner& corner, Range real,
                                          T* images, T* spare) {
  const Geometry& g = tiling.g;
  Square<points, T> square{
      {}, g.x.start(tiling.x.start(corner.column)), tiling.x.gap, g.x.in, g.in_channels};
  square.find_rows(images, real, tiling.input_row(corner), tiling.y.gap, spare);
  return square;
}

inline constexpr Index largest_block = 128;

// Says for each tile of a block whether it may have an outlier.
using Suspects = std::array<bool, largest_block>;

// Spreads the inputs of some tiles, one to each row of the stack. A packet store may alias
// anything, so this and the other transforms work on copies of their arguments.
template <concepts::Scalar T>
LAMINA_FLATTEN LAMINA_NOINLINE void spread_inputs(const Tiling tiling, Corner corner, const T* x,
                                                  const T* zeros, const Stack<T> to,
                                                  Suspects& suspects) {
  for (Index row = 0; row < to.rows; ++row, tiling.advance(corner)) {
    const auto square = inputs_at(tiling, corner, tiling.input_rows(corner.sample), x, zeros);
    QuickTest<T> test;
    for_each_packet<T>(to.columns, [&](Index channel, auto lanes) {
      // The four central pixels are the anchors. The transform's four corners stand for the tile,
      // since together they depend on all its pixels.
      transform<Spread, T>(
          [&](Index i) {
            const Packet<T> pixel = square.load(i, channel, lanes);
            const Index across = i / points - 2;
            const Index down = i % points - 2;
            if (to_size(across) < 2 && to_size(down) < 2) {
              test.add_anchor(to_size(2 * across + down), pixel);
            }
            return pixel;
          },
          [&, write = to.writer(row, channel)](Index i, Packet<T> value) mutable {
            if (i / points % (points - 1) == 0 && i % points % (points - 1) == 0) test.add(value);
            write(i, value);
          });
    });
    suspects[to_size(row)] = test.is_suspect(to.columns);
  }
}

// The tap that a transform meets in its turn.
template <Index Kernel>
constexpr Index tap_of(Index turn) {
  return turn % Kernel * Kernel + turn / Kernel;
}

// Evaluates one packet of columns in some rows of the filters. `taps` is the first row's first tap.
template <Index Kernel, concepts::Scalar T>
LAMINA_FLATTEN LAMINA_ONE_COPY void evaluate_filters(const T* taps, Index filter_position_step,
                                                     Index row_step, Range rows, Index column,
                                                     const Stack<T> to) {
  using P = Packet<T>;
  const Index lanes = (std::min)(P::size, to.columns - column);
  for (Index row = rows.begin; row < rows.end; ++row, taps += row_step) {
    transform<Evaluate<Kernel>, T>(
        [&](Index i) { return P::load(taps + tap_of<Kernel>(i) * filter_position_step, lanes); },
        [write = to.writer(row, column)](Index i, P value) mutable {
          write(i, value * weight_of<T>(i));
        });
  }
}

// How many tiles go through the three stages together. While the filters fit in the second-level
// cache, the tiles must fit beside them. Beyond that, there must be enough to repay reading them.
template <concepts::Scalar T>
constexpr Index block_of_tiles(const Geometry& g) {
  const Index bytes = positions * g.in_channels * g.out_channels * Index{sizeof(T)};
  return bytes <= 1024 * 1024 ? 32 : largest_block;
}

// The multiply-adds of one tile, with what its transforms cost.
template <concepts::Scalar T>
constexpr Index tile_cost(const Geometry& g) {
  constexpr Index transform_cost = 320;  // for a channel
  const Index inputs = round_up(g.in_channels, Packet<T>::size);
  const Index outputs = round_up(g.out_channels, Packet<T>::size);
  return positions * g.in_channels * outputs + transform_cost * (inputs + outputs);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
