// Implements the time loop of an LSTM or a GRU on the GPU. A layer whose weight_hh fits in one
// multiprocessor takes a single launch (resident_recurrence.hpp).
//
// For a larger layer or a very large batch, each iteration runs one GEMM with weight_hh for each
// direction, and one kernel that computes the gates. That kernel has a thread for each hidden unit
// of each sample and direction, and its code is in backend/recurrence.hpp.
#pragma once

#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/cuda/resident_recurrence.hpp"
#include "lamina/backend/rowwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <RecurrentCell Cell, concepts::Scalar T>
struct CellForward {
  RecurrentOperands<Cell, T> op;
  Index iteration;
  Divisor<dynamic> hidden{op.hidden};

  LAMINA_DEVICE void operator()(Index i) const {
    const Index sequence = hidden.quotient(i);
    op.forward_step(op.locate(sequence, iteration), OneColumn<T>{i - sequence * op.hidden});
  }
};

template <RecurrentCell Cell, concepts::Scalar T>
struct CellBackward {
  RecurrentOperands<Cell, T> op;
  Index iteration;
  Divisor<dynamic> hidden{op.hidden};

  LAMINA_DEVICE void operator()(Index i) const {
    const Index sequence = hidden.quotient(i);
    op.backward_step(op.locate(sequence, iteration), OneColumn<T>{i - sequence * op.hidden});
  }
};

// Copies one element of [sample][step][width], or writes zero if its time step is padding.
template <concepts::Scalar T>
struct ZeroPadding {
  Sequences sequences;
  Divisor<dynamic> width;
  const T* x;
  T* y;
  Divisor<dynamic> steps{sequences.steps};

  LAMINA_DEVICE void operator()(Index i) const {
    const Index row = width.quotient(i);
    const Index sample = steps.quotient(row);
    y[i] = row - sample * sequences.steps < sequences.length(sample) ? x[i] : T(0);
  }
};

}  // namespace cuda

template <RecurrentCell Cell, concepts::Scalar T>
struct Recurrence<Cuda, Cell, T> {
  static std::size_t workspace(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& /*op*/) {
    return MatrixKernels<Cuda, T>::workspace(queue);
  }

  static bool needs_zeros(const RecurrentOperands<Cell, T>& op) { return !is_resident(op); }

  static void forward(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& op) {
    if (is_resident(op)) {
      Resident<false>{op}.launch();
      return;
    }
    for (Index iteration = 0; iteration < op.sequences.steps; ++iteration) {
      for (Index direction = 0; direction < op.directions && (iteration > 0 || op.resumed);
           ++direction) {
        const Range range = share_of(op.sequence_count(), direction, op.directions);
        gemm(queue, op.states_of(range), op.weight_of(direction),
             op.gemm_result_of(range, op.gate_width()));
      }
      cuda::for_each_index(op.sequence_count() * op.hidden,
                           cuda::CellForward<Cell, T>{op, iteration});
    }
  }

  static void backward(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& op) {
    if (is_resident(op)) {
      Resident<true>{op}.launch();
      return;
    }
    for (Index iteration = op.sequences.steps; iteration-- > 0;) {
      cuda::for_each_index(op.sequence_count() * op.hidden,
                           cuda::CellBackward<Cell, T>{op, iteration});
      for (Index direction = 0; direction < op.directions && iteration > 0; ++direction) {
        const Range range = share_of(op.sequence_count(), direction, op.directions);
        gemm(queue, op.dsums_of(range, iteration), op.weight_of(direction).transposed(),
             op.gemm_result_of(range, op.hidden));
      }
    }
  }

  static void zero_padding(Queue<Cuda> /*queue*/, const Sequences& sequences, Index width,
                           const T* x, T* y) {
    cuda::for_each_index(sequences.batch * sequences.steps * width,
                         cuda::ZeroPadding<T>{sequences, Divisor<dynamic>{width}, x, y});
  }

 private:
  template <bool Backward>
  using Resident = cuda::ResidentRecurrence<Cell, T, Backward>;

  static bool is_resident(const RecurrentOperands<Cell, T>& op) {
    return Resident<false>::suits(op) && Resident<true>::suits(op);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
