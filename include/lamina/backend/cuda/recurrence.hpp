// Recurrences on a GPU: at each turn, a product for each direction and one kernel for the gates.
#pragma once

#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/recurrence.hpp"
#include "lamina/backend/rowwise.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <RecurrentCell Cell, concepts::Scalar T>
struct AdvanceUnits {
  RecurrentOperands<Cell, T> sweep;
  Index turn;

  LAMINA_DEVICE void operator()(Index i) const {
    sweep.advance(sweep.moment(i / sweep.hidden, turn), OneColumn<T>{i % sweep.hidden});
  }
};

template <RecurrentCell Cell, concepts::Scalar T>
struct RetreatUnits {
  RecurrentOperands<Cell, T> sweep;
  Index turn;

  LAMINA_DEVICE void operator()(Index i) const {
    sweep.retreat(sweep.moment(i / sweep.hidden, turn), OneColumn<T>{i % sweep.hidden});
  }
};

template <concepts::Scalar T>
struct BlankPadding {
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
  static std::size_t workspace(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& /*sweep*/) {
    return MatrixKernels<Cuda, T>::workspace(queue);
  }

  static void forward(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& sweep) {
    for (Index turn = 0; turn < sweep.sequences.steps; ++turn) {
      for (Index way = 0; way < sweep.directions && (turn > 0 || sweep.resumed); ++way) {
        const Range tracks = share_of(sweep.tracks(), way, sweep.directions);
        gemm(queue, sweep.states_of(tracks), sweep.weight_of(way),
             sweep.product_of(tracks, sweep.gate_width()));
      }
      cuda::for_each_index(sweep.tracks() * sweep.hidden, cuda::AdvanceUnits<Cell, T>{sweep, turn});
    }
  }

  static void backward(Queue<Cuda> queue, const RecurrentOperands<Cell, T>& sweep) {
    for (Index turn = sweep.sequences.steps; turn-- > 0;) {
      cuda::for_each_index(sweep.tracks() * sweep.hidden, cuda::RetreatUnits<Cell, T>{sweep, turn});
      for (Index way = 0; way < sweep.directions && turn > 0; ++way) {
        const Range tracks = share_of(sweep.tracks(), way, sweep.directions);
        gemm(queue, sweep.dsums_of(tracks, turn), sweep.weight_of(way).transposed(),
             sweep.product_of(tracks, sweep.hidden));
      }
    }
  }

  static void blank_padding(Queue<Cuda> /*queue*/, const Sequences& sequences, Index width,
                            const T* x, T* y) {
    cuda::for_each_index(sequences.batch * sequences.steps * width,
                         cuda::BlankPadding<T>{sequences, width, x, y});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
