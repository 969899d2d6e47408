// Brings the operands of the GPU's implicit GEMM from global memory to shared memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "lamina/backend/cuda/conv/warp_tiles.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// An operand says where its elements are. `line(i)` and `position(k)` each do the arithmetic for
// one index, and `at` combines the two into a `Source`. If `wide` is set, each run of four
// elements along the contiguous axis can be loaded at once.
template <class O>
concept ImplicitOperand = requires(const O& operand) {
  { O::along_depth } -> std::convertible_to<bool>;
  { operand.wide } -> std::convertible_to<bool>;
  operand.at(operand.line(0), operand.position(0)).address;
};

// Moves one thread's share of an operand from global memory, through registers, to shared memory.
// Adjacent threads take adjacent runs of four elements, and a thread's lines never change.
template <concepts::Scalar T, ImplicitOperand O, class Warp, class Layout, int Threads, bool Wide>
class OperandLoader {
  using E = typename Layout::Element;
  static constexpr int lines_at_once = Threads / 4;
  static constexpr int loads = (Layout::lines + lines_at_once - 1) / lines_at_once;

 public:
  LAMINA_DEVICE OperandLoader(const O& operand, int first_line, int thread)
      : first_line_(first_line),
        row_(O::along_depth ? thread / 4 + (Layout::paired ? thread / warp_threads * 8 : 0)
                            : thread % (Threads / slab_depth) * 4),
        k_(O::along_depth ? thread % 4 * 4 : thread / (Threads / slab_depth)) {
    const int line = first_line + (O::along_depth ? Layout::line_in_row(row_) : row_);
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < loads; ++i) lines_[i] = operand.line(line + rows_to(i));
  }

  LAMINA_DEVICE void load(const O& operand, int first_k) {
    if (!takes_part()) return;
    if (Wide || operand.wide) {
      load_runs(operand, first_k);
    } else if constexpr (!Wide) {
      load_elements(operand, first_k);
    }
  }

  LAMINA_DEVICE void store(E* slabs) const {
    if (!takes_part()) return;
    E* first = slabs + (O::along_depth ? row_ * Layout::stride + k_
                                       : Layout::row_of_depth(k_) * Layout::stride + row_);
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < loads; ++i) {
      LAMINA_DEVICE_UNROLL
      for (int s = 0; s < Warp::stored; ++s) {
        Pack<E, 4> run = Warp::rounded(values_[i], s);
        if constexpr (Layout::paired) {
          run = interleave(Warp::rounded(values_[i / 2 * 2], s),
                           Warp::rounded(values_[i / 2 * 2 + 1], s), i % 2 * 2);
        }
        run.store(first + s * Layout::size + rows_to(i) * (O::along_depth ? Layout::stride : 1));
      }
    }
  }

 private:
  LAMINA_DEVICE void load_runs(const O& operand, int first_k) {
    LAMINA_DEVICE_UNROLL
    for (int s = 0; s < Warp::loaded; ++s) {
      const auto position = operand.position(first_k + s * slab_depth + k_);
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < loads; ++i) {
        const auto source = operand.at(lines_[i], position);
        values_[i][s] = source.exists ? Pack<T, 4>::load(source.address) : Pack<T, 4>{};
      }
    }
  }

  LAMINA_DEVICE void load_elements(const O& operand, int first_k) {
    LAMINA_DEVICE_UNROLL
    for (int e = 0; e < 4; ++e) {
      LAMINA_DEVICE_UNROLL
      for (int s = 0; s < Warp::loaded; ++s) {
        const int k = first_k + s * slab_depth + k_;
        const auto position = operand.position(O::along_depth ? k + e : k);
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < loads; ++i) {
          const int line = first_line_ + row_ + rows_to(i) + e;
          const auto source = operand.at(O::along_depth ? lines_[i] : operand.line(line), position);
          values_[i][s].at[e] = source.exists ? *source.address : T(0);
        }
      }
    }
  }

  // Returns how many lines after the thread's first run its i-th is.
  LAMINA_DEVICE static constexpr int rows_to(int i) {
    return Layout::paired ? i % 2 * 8 + i / 2 * 2 * lines_at_once : i * lines_at_once;
  }

  // A narrow slab has fewer runs than the block has threads.
  LAMINA_DEVICE bool takes_part() const {
    return Layout::lines >= lines_at_once || row_ < Layout::lines;
  }

  int first_line_;
  // These locate the thread's first run in a slab.
  int row_;
  int k_;
  decltype(std::declval<O>().line(0)) lines_[std::size_t{loads}];
  Pack<T, 4> values_[std::size_t{loads}][std::size_t{Warp::loaded}] = {};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
