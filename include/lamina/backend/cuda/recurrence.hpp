// Implements the time loop of an LSTM or a GRU on the GPU. Each iteration runs one GEMM with
// weight_hh for each direction, and one kernel that computes the gates. That kernel has a thread
// for each hidden unit of each sample and direction, and its code is in backend/recurrence.hpp.
#pragma once

#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/recurrence.hpp"
#include "lamina/backend/rowwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <RecurrentCell Cell, concepts::Scalar T>
struct CellForward {
  RecurrentOperands<Cell, T> op;
  Index iteration;

  LAMINA_DEVICE void operator()(Index i) const {
    op.forward_step(op.locate(i / op.hidden, iteration), OneColumn<T>{i % op.hidden});
  }
};

template <RecurrentCell Cell, concepts::Scalar T>
struct CellBackward {
  RecurrentOperands<Cell, T> op;
  Index iteration;

  LAMINA_DEVICE void operator()(Index i) const {
    op.backward_step(op.locate(i / op.hidden, iteration), OneColumn<T>{i % op.hidden});
  }
};

// Copies one element of [sample][step][width], or writes zero if its time step is padding.
template <concepts::Scalar T>
struct ZeroPadding {
  Sequences sequences;
  Index width;
  const T* x;
  T* y;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index row = i / width;
    y[i] = row % sequences.steps < sequences.length(row / sequences.steps) ? x[i] : T(0);
  }
};

}  // namespace cuda

template <RecurrentCell Cell, concepts::Scalar T>
struct Recurrence<Cuda, Cell, T> {
  static std::size_t workspace(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& /*op*/) {
    return MatrixKernels<Cuda, T>::workspace(queue);
  }

  static void forward(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& op) {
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
                         cuda::ZeroPadding<T>{sequences, width, x, y});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
