// Chooses the tile of each pass of a convolution, and among how many blocks its depth is split.
// Both depend only on the sizes, and not on the GPU, so the order of every sum does too.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "lamina/backend/cuda/conv/products.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// The tiles have this many columns.
constexpr int tile_columns(Index columns) {
  return static_cast<int>(std::bit_ceil(to_size(std::clamp(columns, Index{16}, Index{64}))));
}
// A weight's gradient has a row for each weight of a filter, so a tall tile may be mostly empty.
constexpr int weight_tile_rows(const Geometry& g) {
  return tile_columns(g.group_outputs()) == 64 && g.depth() >= 512 ? 128 : 64;
}

template <int Rows, int Columns>
using TileOf = Tile<Rows, Columns, (Columns * 2 >= Rows ? 2 : 4)>;

// Returns among how many blocks to split the depth, so that they fill an H100's 132
// multiprocessors.
template <class Shape, int ResidentBlocks, class Product>
Index splits_for(const Product& product) {
  constexpr Index tile_size = Index{Shape::rows} * Shape::columns;
  constexpr Index wanted_blocks = Index{132} * ResidentBlocks;
  static_assert(sizeof(typename Product::Scalar) * wanted_blocks * tile_size <= partial_sum_bytes);
  constexpr Index least_depth = 128;
  // The last block of a tile adds up its splits alone.
  constexpr Index most = Product::leaves_partial_sums ? wanted_blocks : 8;
  const Index splits = wanted_blocks / tiles_of<Shape>(product);
  return std::clamp((std::min)(splits, product.depth / least_depth), Index{1}, most);
}

// A launcher queues a product with one of the kernels. It takes the partial sums that the launch
// should finish, and returns those that it leaves, which last only while the runtime is locked.
template <class Product>
using Launcher = PartialSums<typename Product::Scalar> (*)(
    Product, const PartialSums<typename Product::Scalar>&);

template <Precision P, class Shape, bool Wide, class Product, class T = typename Product::Scalar>
PartialSums<T> launch_tiles(Product product, const PartialSums<T>& earlier) {
  constexpr int resident_blocks = ImplicitGemm<P, Shape, Wide, Product>::resident_blocks;
  const Index splits = splits_for<Shape, resident_blocks>(product);
  const RuntimeLock runtime;
  PartialSums<T> left;
  if constexpr (Product::leaves_partial_sums) {
    T* memory = reinterpret_cast<T*>(runtime->blas_workspace() + partial_sum_bytes);
    if (splits > 1) left = product.write_splits_to(memory, splits);
  }
  launch_product<P, Shape, Wide>(product, splits, earlier);
  return left;
}

// This kernel takes any product. It serves doubles and misaligned arrays.
template <class Product>
inline constexpr Launcher<Product> general_launcher =
    launch_tiles<Precision::full, TileOf<64, 16>, false, Product>;

// The kernels of a convolution's three passes in floats. If `wide` is set, they need aligned
// arrays.
struct ConvolutionPasses {
  Launcher<OutputProduct<float>> output;
  Launcher<InputGradientProduct<float>> input_gradient;
  Launcher<WeightGradientProduct<float>> weight_gradient;
  bool wide;
};

constexpr bool has_channels_in_fours(const Geometry& g) {
  return g.group_inputs() % 4 == 0 && g.group_outputs() % 4 == 0;
}

// Other counts of channels are mostly those of a first layer, whose input needs no gradient.
template <Precision P, bool Wide, int Outputs, int Inputs, int WeightRows = 64>
ConvolutionPasses passes_with() {
  ConvolutionPasses passes{
      launch_tiles<P, TileOf<128, Outputs>, Wide, OutputProduct<float>>,
      general_launcher<InputGradientProduct<float>>,
      launch_tiles<P, TileOf<WeightRows, Outputs>, Wide, WeightGradientProduct<float>>, Wide};
  if constexpr (Wide) {
    passes.input_gradient = launch_tiles<P, TileOf<128, Inputs>, true, InputGradientProduct<float>>;
  }
  return passes;
}

// Only the queue of a model with `Tf32` or `Bf16` points to this function, so no other program
// compiles the kernels for the tensor cores.
template <Precision P>
ConvolutionPasses tensor_core_passes(const Geometry& g) {
  const int outputs = tile_columns(g.group_outputs());
  if (!has_channels_in_fours(g)) {
    return outputs == 64 ? passes_with<P, false, 64, 16>() : passes_with<P, false, 32, 16>();
  }
  const std::array square{passes_with<P, true, 16, 16>(), passes_with<P, true, 32, 32>(),
                          passes_with<P, true, 64, 64>()};
  ConvolutionPasses passes = weight_tile_rows(g) == 128 ? passes_with<P, true, 64, 64, 128>()
                                                        : square[to_size(outputs / 32)];
  passes.input_gradient = square[to_size(tile_columns(g.group_inputs()) / 32)].input_gradient;
  return passes;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
