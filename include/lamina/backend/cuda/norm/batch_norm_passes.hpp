// Defines what the kernels of batch norm's two passes on the GPU have in common.
//
// A pass first sums over the rows of every channel, and then applies the totals to every element.
// If one block has all the rows of its channels, one launch does both. Otherwise the kernel is
// launched twice. The first launch saves each block's sums, and in the second every block adds up
// those of its own channels, which is quicker than waiting for one block to do so for all.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lamina/backend/batch_norm.hpp"
#include "lamina/backend/cuda/reduce/column_block.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Says what one launch of a pass does.
struct BatchNormStage {
  bool sums = false;
  bool applies = false;
  // A launch that does not sum adds up this many parts of `partials` instead.
  int parts = 0;
  double* partials = nullptr;
  // These are 1 / rows and 1 / (rows - 1), or zero if the running statistics are used.
  double inverse_rows = 0;
  double inverse_degrees = 0;
};

// The bits that say where a ReLU passed its input, for N channels of a quad of rows. In memory they
// are [quad][channel], with a byte for each.
template <int N>
struct ReluSigns {
  using Word = std::conditional_t<N == 1, std::uint8_t, std::uint32_t>;
  unsigned bits = 0;

  LAMINA_DEVICE static IndexFor<N> place(const RowQuad<N>& quad, Index channels) {
    return (quad.number() * static_cast<IndexFor<N>>(channels) + quad.column) >> (N == 1 ? 0 : 2);
  }
  // Without an array, every input passes.
  LAMINA_DEVICE static ReluSigns load(const void* all, const RowQuad<N>& quad, Index channels) {
    return ReluSigns{load_if<1>(all != nullptr && quad.has(0), static_cast<const Word*>(all),
                                place(quad, channels), static_cast<Word>(~Word{0}))[0]};
  }
  LAMINA_DEVICE void store(void* all, const RowQuad<N>& quad, Index channels) const {
    Pack<Word, 1>{{static_cast<Word>(bits)}}.store(static_cast<Word*>(all) + place(quad, channels));
  }

  LAMINA_DEVICE static unsigned bit(int j, int n) { return 1U << (8 * n + j); }
  LAMINA_DEVICE bool passes(int j, int n) const { return (bits & bit(j, n)) != 0; }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
