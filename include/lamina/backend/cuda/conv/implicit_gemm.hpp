// Implements the kernel behind the GPU's convolutions: a GEMM whose operands are gathered as they
// are loaded, so that the im2col matrix never exists in memory. products.hpp describes each pass of
// a convolution to it.
//
// A block computes one tile of the result. In each iteration it stores in shared memory what it has
// loaded, starts the loads of the next iteration, and multiplies while those are on their way.
//
// If there are too few tiles to fill the GPU, the depth is split among several blocks. Their sums
// are added in a fixed order, so results repeat exactly.
#pragma once

#include <cstddef>
#include <type_traits>

#include "lamina/backend/activation.hpp"
#include "lamina/backend/cuda/conv/operand_loader.hpp"
#include "lamina/backend/cuda/conv/partial_sums.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Says what happens to the sums. `Part::row` gives the address of each row of the result.
template <concepts::Scalar T>
struct ResultRule {
  const T* bias = nullptr;
  bool rectifies = false;
  bool accumulates = false;
  bool wide = false;

  // Stores four adjacent sums, of which only the first `count` may exist.
  template <bool Wide>
  LAMINA_DEVICE void store(Pack<T, 4> sums, T* to, int count) const {
    if (accumulates) sums = add_quads(sums, load_quad(to, count, Wide || wide));
    if (rectifies) {
      LAMINA_DEVICE_UNROLL
      for (T& sum : sums.at) sum = activate(Activation::relu, sum);
    }
    store_quad(sums, to, count, Wide || wide);
  }
};

// A `Product` is a batch of `parts` GEMMs of one size, such as the groups of a convolution.
// `part(index, split)` returns one of them, with its operands `a` and `b`, its `depth`, its `rule`
// and its function `row`. If `Product::leaves_partial_sums` is set, each split of the depth has a
// result of its own. Otherwise the last block of each tile adds up the splits.
//
// If `Wide` is set, so is every flag `wide`, and the kernel has no code for single elements.
template <Precision P, class Shape, bool Wide, class Product>
struct ImplicitGemm {
  using T = typename Product::Scalar;
  using Part = typename Product::Part;
  using A = decltype(Part::a);
  using B = decltype(Part::b);
  using Warp =
      std::conditional_t<P == Precision::full, FmaWarp<T, Shape, A::along_depth, B::along_depth>,
                         TensorWarp<P, Shape, A::along_depth, B::along_depth>>;
  using Element = typename Warp::A::Element;

  static constexpr int threads = Shape::threads;
  // This many blocks fit on a multiprocessor without spilling registers. Loading single elements
  // takes more of them, and so do the two gradients, whose operands lie along the same axis.
  static constexpr bool large = Shape::rows * Shape::columns >= 128 * 64;
  static constexpr bool heavy = !Wide || (large && A::along_depth == B::along_depth);
  static constexpr int resident_blocks = 4 - (large ? 1 : 0) - (heavy ? 1 : 0);
  static constexpr int thread_packs = Shape::thread_rows * Shape::thread_packs;
  static constexpr int iteration_depth = Warp::loaded * slab_depth;
  static constexpr int buffer_size = Warp::stored * (Warp::A::size + Warp::B::size);
  static constexpr std::size_t shared_bytes = 2 * sizeof(Element) * buffer_size;

  Product product;
  IntDivisor column_tiles;
  IntDivisor parts;
  IntDivisor row_tiles;
  IntDivisor splits;
  int own_blocks;
  T* partial_tiles;
  unsigned* counters;
  // Any further blocks finish the product that was launched before this one.
  PartialSums<T> earlier;

  LAMINA_DEVICE void operator()(Index index, int thread, void* shared) const {
    const int block = static_cast<int>(index);
    if (block >= own_blocks) {
      if constexpr (Product::finishes_partial_sums) earlier.add_up(block - own_blocks, thread);
      return;
    }
    const Place place = locate(block, thread);
    Warp warp;
    multiply(warp, place, static_cast<Element*>(shared));
    Pack<T, 4> sums[std::size_t{thread_packs}];
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < thread_packs; ++i) {
      sums[i] = warp.result(i / Shape::thread_packs, i % Shape::thread_packs);
    }
    if constexpr (!Product::leaves_partial_sums) {
      const int tiles = column_tiles.value() * parts.value() * row_tiles.value();
      const int tile = block - place.split * tiles;
      if (splits.value() > 1 && !merge_splits(sums, tile, place.split, thread)) return;
    }
    store(sums, place);
  }

 private:
  struct Place {
    int part;
    int split;
    int tile_row;
    int tile_column;
    int thread;

    LAMINA_DEVICE int lane() const { return thread % warp_threads; }
    LAMINA_DEVICE int warp_row() const {
      return thread / warp_threads % Shape::row_warps * Shape::warp_rows;
    }
    LAMINA_DEVICE int warp_column() const {
      return thread / warp_threads / Shape::row_warps * Shape::warp_columns;
    }
  };

  LAMINA_DEVICE Place locate(int block, int thread) const {
    const auto [other_tiles, column_tile] = column_tiles.divide(block);
    const auto [other_parts, part] = parts.divide(other_tiles);
    const auto [split, row_tile] = row_tiles.divide(other_parts);
    return Place{part, split, row_tile * Shape::rows, column_tile * Shape::columns, thread};
  }

  LAMINA_DEVICE void multiply(Warp& warp, const Place& place, Element* shared) const {
    const int split = place.split;
    const Part part = product.part(place.part, split);
    OperandLoader<T, A, Warp, typename Warp::A, threads, Wide> a{part.a, place.tile_row,
                                                                 place.thread};
    OperandLoader<T, B, Warp, typename Warp::B, threads, Wide> b{part.b, place.tile_column,
                                                                 place.thread};
    const int iterations = (part.depth + iteration_depth - 1) / iteration_depth;
    const auto [each, longer] = splits.divide(iterations);
    const int first = split * each + (split < longer ? split : longer);
    const int end = first + each + (split < longer ? 1 : 0);
    // Only a weight's gradient may have so few rows that skipping a warp's work is worth a test.
    const bool has_rows = A::along_depth || place.tile_row + place.warp_row() < product.rows;

    // There are two buffers, so one barrier in each iteration is enough.
    a.load(part.a, first * iteration_depth);
    b.load(part.b, first * iteration_depth);
    for (int next = first + 1; next <= end; ++next) {
      Element* a_slabs = shared + (next & 1) * buffer_size;
      Element* b_slabs = a_slabs + Warp::stored * Warp::A::size;
      a.store(a_slabs);
      b.store(b_slabs);
      __syncthreads();
      if (next < end) {
        a.load(part.a, next * iteration_depth);
        b.load(part.b, next * iteration_depth);
      }
      if (!has_rows) continue;
      LAMINA_DEVICE_UNROLL
      for (int s = 0; s < Warp::stored; ++s) {
        warp.add(a_slabs + s * Warp::A::size, b_slabs + s * Warp::B::size, place.warp_row(),
                 place.warp_column(), place.lane());
      }
    }
  }

  // Returns true in the last block of a tile, whose `sums` are then those of all the splits.
  LAMINA_DEVICE bool merge_splits(Pack<T, 4>* sums, int tile, int split, int thread) const {
    constexpr int tile_size = Shape::rows * Shape::columns;
    T* first = partial_tiles + tile * splits.value() * tile_size + 4 * thread;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < thread_packs; ++i) {
      sums[i].store(first + split * tile_size + i * 4 * threads);
      sums[i] = {};
    }
    if (!is_last_block(counters + tile, static_cast<unsigned>(splits.value()), thread))
      return false;
    for (int s = 0; s < splits.value(); ++s) {
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < thread_packs; ++i) {
        sums[i] = add_quads(sums[i], Pack<T, 4>::load(first + s * tile_size + i * 4 * threads));
      }
    }
    return true;
  }

  LAMINA_DEVICE void store(const Pack<T, 4>* sums, const Place& place) const {
    const Part part = product.part(place.part, place.split);
    T* rows[std::size_t{Shape::thread_rows}];
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < Shape::thread_rows; ++i) {
      rows[i] = part.row(place.tile_row + place.warp_row() + Warp::A::line_of(place.lane() / 4, i));
    }
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < Shape::thread_packs; ++j) {
      const int column = place.tile_column + place.warp_column() + Warp::column_of(place.lane(), j);
      const int count = product.columns - column;
      if (count <= 0) return;
      const ResultRule<T>& rule = part.rule;
      Pack<T, 4> bias{};
      if (rule.bias != nullptr) bias = load_quad(rule.bias + column, count, Wide || rule.wide);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < Shape::thread_rows; ++i) {
        if (rows[i] == nullptr) continue;
        const Pack<T, 4> four = add_quads(sums[i * Shape::thread_packs + j], bias);
        rule.template store<Wide>(four, rows[i] + column, count);
      }
    }
  }
};

// Returns whether every load and store of a product can move four elements.
template <class Product>
bool is_wide(const Product& product) {
  return product.first.a.wide && product.first.b.wide && product.first.rule.wide;
}

template <class Shape, class Product>
Index tiles_of(const Product& product) {
  return divide_up(product.rows, Shape::rows) * divide_up(product.columns, Shape::columns) *
         product.parts;
}

// Queues a product with its depth split among `splits` blocks. Their sums must fit in
// `partial_sum_bytes`.
template <Precision P, class Shape, bool Wide, class Product>
void launch_product(const Product& product, Index splits,
                    const PartialSums<typename Product::Scalar>& earlier = {}) {
  using Kernel = ImplicitGemm<P, Shape, Wide, Product>;
  static_assert(Shape::threads == PartialSums<typename Product::Scalar>::threads);
  const Index blocks = tiles_of<Shape>(product) * splits;
  const RuntimeLock runtime;
  for_each_block(blocks + earlier.blocks, Kernel::shared_bytes,
                 Kernel{product, IntDivisor{divide_up(product.columns, Shape::columns)},
                        IntDivisor{product.parts}, IntDivisor{divide_up(product.rows, Shape::rows)},
                        IntDivisor{splits}, static_cast<int>(blocks),
                        reinterpret_cast<typename Product::Scalar*>(runtime->blas_workspace()),
                        runtime->counters(), earlier});
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
