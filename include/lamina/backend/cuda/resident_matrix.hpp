// Defines a matrix that one block holds in its registers and shared memory, so that it can multiply
// many vectors by it, one after another, without reading global memory again.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/quads.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Says how a block's threads divide a matrix. Each thread has a group of four outputs and a slice
// of the inputs. The slices interleave, four inputs at a time. There must be enough threads for the
// outputs.
template <concepts::Scalar T>
struct ResidentLayout {
  // A slice's length is a multiple of this.
  static constexpr int run = 16;
  // The weights of this many of a slice's inputs are in registers, which leaves some 60 of a
  // thread's 255 for everything else.
  static constexpr int in_registers = sizeof(T) == 4 ? 48 : 16;

  int inputs;
  int outputs;
  int groups = static_cast<int>(divide_up(outputs, 4));
  int length =
      static_cast<int>(round_up(divide_up(inputs, block_threads / round_up(groups, 2)), run));
  IntDivisor slices{divide_up(inputs, length)};

  // A vector must have zeros from its end up to this length.
  int padded_inputs = slices.value() * length;
  // A product is the sum of one partial result for each slice, and those are this far apart.
  int partial_stride = 4 * groups + 8;
  int partials = slices.value() * partial_stride;
  // This many elements of shared memory hold the rest of the weights.
  int in_shared = (std::max)(length - in_registers, 0) * 4 * block_threads;
};

// One thread's part of the matrix, which in global memory is [input][output], or [output][input] if
// `Transposed` is set.
template <concepts::Scalar T, bool Transposed>
class ResidentMatrix {
  using Layout = ResidentLayout<T>;

 public:
  LAMINA_DEVICE ResidentMatrix(const Layout& layout, const T* matrix, bool aligned, int thread,
                               T* shared)
      : layout_(layout), shared_(shared + 4 * thread), shared_first_(2 * thread >= block_threads) {
    // Shared memory is twice as fast if neighbouring lanes read the same inputs.
    const Division pair = layout.slices.divide(thread / 2);
    first_input_ = 4 * pair.remainder;
    first_output_ = 4 * (2 * pair.quotient + thread % 2);
    LAMINA_DEVICE_LOOP
    for (int i = Layout::in_registers; i < layout.length; ++i) {
      const Source from = locate(matrix, i);
      if (aligned) {
        start_copy<4>(in_shared(i), from.data, from.count > 0);
      } else {
        start_unaligned_copy(in_shared(i), from.data, from.count);
      }
    }
    if (aligned) {
      load_registers<true>(matrix);
    } else {
      load_registers<false>(matrix);
    }
    finish_copies();
  }

  // Writes this thread's partial results of `vector` times the matrix. Both arrays are shared.
  LAMINA_DEVICE void multiply(const T* vector, T* partials) const {
    if (first_output_ >= layout_.outputs) return;
    Quad<T> sums{};
    const T* const inputs = vector + first_input_;
    // Half the warps are limited by shared memory while the others are limited by arithmetic.
    if (shared_first_) add_from_shared(sums, inputs);
    add_from_registers(sums, inputs);
    if (!shared_first_) add_from_shared(sums, inputs);
    sums.store(partials + first_input_ / 4 * layout_.partial_stride + first_output_);
  }

 private:
  // This is the address of a quad in global memory, and how many elements are left in its row.
  struct Source {
    const T* data;
    int count;
  };

  // Four inputs and four outputs share four quads, each of which is contiguous in global memory.
  LAMINA_DEVICE Source locate(const T* matrix, int i) const {
    const int input = first_input_ + i / 4 * 4 * layout_.slices.value();
    const int row = (Transposed ? first_output_ : input) + i % 4;
    const int column = Transposed ? input : first_output_;
    const int columns = Transposed ? layout_.inputs : layout_.outputs;
    const int rows = Transposed ? layout_.outputs : layout_.inputs;
    return {matrix + (row * columns + column), row < rows ? columns - column : 0};
  }

  template <bool Aligned>
  LAMINA_DEVICE void load_registers(const T* matrix) {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < Layout::in_registers; ++i) {
      const Source from = locate(matrix, i);
      registers_[i] = load_quad(from.data, from.count, Aligned);
    }
  }

  LAMINA_DEVICE void add_from_registers(Quad<T>& sums, const T* inputs) const {
    LAMINA_DEVICE_UNROLL
    for (int first = 0; first < Layout::in_registers; first += Layout::run) {
      if (first > 0 && first >= layout_.length) break;
      LAMINA_DEVICE_UNROLL
      for (int i = first; i < first + Layout::run; i += 4) {
        const auto x = Quad<T>::load(inputs + i * layout_.slices.value());
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < 4; ++j) add(sums, x, j, registers_[i + j]);
      }
    }
  }

  LAMINA_DEVICE void add_from_shared(Quad<T>& sums, const T* inputs) const {
    LAMINA_DEVICE_LOOP
    for (int i = Layout::in_registers; i < layout_.length; i += 4) {
      const auto x = Quad<T>::load(inputs + i * layout_.slices.value());
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < 4; ++j) add(sums, x, j, Quad<T>::load(in_shared(i + j)));
    }
  }

  LAMINA_DEVICE static void add(Quad<T>& sums, const Quad<T>& x, int j, const Quad<T>& weights) {
    if constexpr (Transposed) {
      sums[j] = add_dot(sums[j], x, weights);
    } else {
      add_scaled(sums, x[j], weights);
    }
  }

  LAMINA_DEVICE T* in_shared(int i) const {
    return shared_ + (i - Layout::in_registers) * 4 * block_threads;
  }

  const Layout& layout_;
  T* shared_;
  bool shared_first_;
  int first_input_ = 0;
  int first_output_ = 0;
  Quad<T> registers_[std::size_t{Layout::in_registers}];
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
