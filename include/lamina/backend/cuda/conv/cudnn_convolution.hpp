// Implements convolution through cuDNN. The batch is processed in chunks of samples, which bounds
// the workspace and keeps the sizes within cuDNN's ints. Lamina's own kernels run any pass that
// cuDNN does not support.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <limits>

#include "lamina/backend/cuda/conv/cudnn.hpp"
#include "lamina/backend/cuda/conv/direct_convolution.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns whether cuDNN can describe one sample of this geometry. cuDNN counts a tensor's elements
// in an int, pads both ends of an axis equally, and always takes every window that fits. For a
// dynamic geometry, this says whether cuDNN can describe some of its sizes.
constexpr bool fits_cudnn(const Geometry& g) {
  if (g.y.windows > 0 || g.x.windows > 0) return false;
  if (g.is_dynamic()) return g.y.overhang <= 0 && g.x.overhang <= 0;
  return (std::max)({g.y.padded() * g.x.padded() * g.in_channels, g.out_size(),
                     g.depth() * g.out_channels, g.y.stride, g.x.stride}) <=
         (std::numeric_limits<int>::max)();
}

// Adds a weight gradient from cuDNN to Lamina's. Lamina's weights are a matrix with a column for
// each filter, and cuDNN's filters are its transpose. A block moves a square through shared memory,
// so that both the reads and the writes are contiguous.
template <concepts::Scalar T>
struct AddFilters {
  static constexpr int side = 32;
  static constexpr int rows_at_once = block_threads / side;

  const T* filters;
  T* weights;
  int depth;
  int outputs;
  IntDivisor squares_across{divide_up(outputs, side)};

  void launch() const {
    for_each_block(divide_up(depth, side) * squares_across.value(), sizeof(T) * side * (side + 1),
                   *this);
  }

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    T* square = static_cast<T*>(shared);
    const auto [down, across] = squares_across.divide(static_cast<int>(block));
    const int lane = thread % side;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < side; i += rows_at_once) {
      const int row = i + thread / side;
      const int filter = across * side + row;
      const int k = down * side + lane;
      if (filter < outputs && k < depth)
        square[row * (side + 1) + lane] = filters[filter * depth + k];
    }
    __syncthreads();
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < side; i += rows_at_once) {
      const int row = i + thread / side;
      const int filter = across * side + lane;
      const int k = down * side + row;
      if (filter < outputs && k < depth)
        weights[k * outputs + filter] += square[lane * (side + 1) + row];
    }
  }
};

// Runs a convolution of geometry G through cuDNN. A chunk has at most `Elements` inputs and at most
// that many outputs, unless a single sample has more.
template <concepts::Scalar T, Geometry G, Index Elements = Index{1} << 24>
class CudnnConvolution {
  using Operands = ConvolutionOperands<T>;
  using Fallback = BuiltInConvolution<T, G>;

 public:
  // Returns the bytes of scratch memory that a pass needs. It also chooses the algorithms, so that
  // the passes find them cached. The size does not depend on the choice, so it is enough for any
  // smaller batch or image too.
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training, InputSize size = {}) {
    const Geometry g = G.at(size);
    for_each_chunk(g, Operands{.batch = batch}, chunk_samples(g), [&](const Operands& part) {
      if (!fits_cudnn(g)) return;
      const dnn::Problem problem = problem_of(queue, g, part.batch);
      dnn::algorithm_for<dnn::Forward>(problem);
      if (!training) return;
      dnn::algorithm_for<dnn::BackwardData>(problem);
      dnn::algorithm_for<dnn::BackwardFilter>(problem);
    });
    // A chunk of smaller images has more samples, and may come closer to `Elements`.
    const Index samples = G.is_dynamic() ? batch : (std::min)(batch, chunk_samples(g));
    const auto in_a_chunk = [samples](Index each) {
      return (std::min)(samples * each, (std::max)(Elements, each));
    };
    if (training) queue.workspace.take<T>(batch * g.out_size());
    const Scratch scratch{queue, in_a_chunk(g.in_size()) + in_a_chunk(g.out_size())};
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    const Geometry g = G.at(op.size);
    for_each_chunk(g, op, chunk_samples(g), [&](const Operands& part) {
      if (!fits_cudnn(g) || !try_forward(queue, g, part)) Fallback::forward(queue, part);
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& given) {
    if (!given.wants_gradients()) return;
    const Geometry g = G.at(given.size);
    const Operands op = before_activation(queue, g, given);
    for_each_chunk(g, op, chunk_samples(g), [&](Operands rest) {
      if (fits_cudnn(g)) {
        if (rest.dx != nullptr && try_input_gradient(queue, g, rest)) rest.dx = nullptr;
        if (rest.dweight != nullptr && try_weight_gradient(queue, g, rest)) rest.dweight = nullptr;
      }
      Fallback::backward(queue, rest);
    });
  }

 private:
  static constexpr Index weights = G.depth() * G.out_channels;

  static Index chunk_samples(const Geometry& g) {
    const Index fitting = Elements / (std::max)(g.in_size(), g.out_size());
    // If a chunk has a multiple of this many samples, every chunk is aligned as well as the first.
    constexpr Index unit = dnn::operand_alignment / sizeof(T);
    return fitting >= unit ? fitting / unit * unit : (std::max)(fitting, Index{1});
  }

  // Returns the number of elements in the inputs and the outputs of some samples.
  static Index elements_of(const Geometry& g, Index samples) {
    return samples * (g.in_size() + g.out_size());
  }

  // Returns the limit on cuDNN's workspace, for inputs and outputs of this many elements. It leaves
  // room for a copy of the operands in another layout, and for partial sums.
  static std::size_t max_workspace_bytes(Index elements) {
    constexpr std::size_t budget = std::size_t{256} << 20U;
    return std::clamp(4 * sizeof(T) * to_size(elements + weights), blas_workspace_bytes, budget);
  }

  // By default cuDNN may round floats to TF32, so full precision has to ask for FMA math. These
  // cuDNN calls cannot round floats to bfloat16, so that setting gets TF32, which is more precise.
  static dnn::Problem problem_of(Queue<Cuda> queue, const Geometry& g, Index samples) {
    constexpr bool single = std::same_as<T, float>;
    return {
        .g = g,
        .samples = samples,
        .type = single ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE,
        .math = single && queue.precision == Precision::full ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH,
        .max_workspace_bytes = max_workspace_bytes(elements_of(g, samples))};
  }

  struct Scratch {
    Scratch(Queue<Cuda>& queue, Index elements) : filters(queue.workspace.take<T>(weights)) {
      const std::size_t bytes = max_workspace_bytes(elements);
      if (bytes <= blas_workspace_bytes) return;
      cudnn_workspace = queue.workspace.take<std::byte>(static_cast<Index>(bytes));
    }

    T* filters;
    std::byte* cudnn_workspace = nullptr;
  };

  // Transposes the weight into cuDNN's layout in `filters`, and returns that.
  static const T* to_filters(Queue<Cuda> queue, const T* weight, T* filters) {
    MatrixKernels<Cuda, T>::transpose(queue, weight, filters, 1, G.depth(), G.out_channels);
    return filters;
  }

  // Each `try_` function runs one pass with cuDNN, and returns false if cuDNN does not support it.
  static bool try_forward(Queue<Cuda> queue, const Geometry& g, const Operands& op) {
    const Scratch scratch{queue, elements_of(g, op.batch)};
    if (!dnn::run<dnn::Forward>(problem_of(queue, g, op.batch), op.x,
                                to_filters(queue, op.weight, scratch.filters), op.y,
                                scratch.cudnn_workspace)) {
      return false;
    }
    apply_epilogue<T>(queue, {op.y, op.batch * g.y.out() * g.x.out(), G.out_channels},
                      {.bias = op.bias, .activation = op.activation});
    return true;
  }

  static bool try_input_gradient(Queue<Cuda> queue, const Geometry& g, const Operands& op) {
    const Scratch scratch{queue, elements_of(g, op.batch)};
    const bool done = dnn::run<dnn::BackwardData>(problem_of(queue, g, op.batch),
                                                  to_filters(queue, op.weight, scratch.filters),
                                                  op.dy, op.dx, scratch.cudnn_workspace);
    const Matrix<T> dx{op.dx, op.batch * g.y.in * g.x.in, G.in_channels};
    if (done) apply_epilogue<T>(queue, dx, {.bias = op.dx_bias});
    return done;
  }

  static bool try_weight_gradient(Queue<Cuda> queue, const Geometry& g, const Operands& op) {
    const Scratch scratch{queue, elements_of(g, op.batch)};
    const bool done = dnn::run<dnn::BackwardFilter>(problem_of(queue, g, op.batch), op.x, op.dy,
                                                    scratch.filters, scratch.cudnn_workspace);
    if (done)
      AddFilters<T>{scratch.filters, op.dweight, narrow(G.depth()), narrow(G.out_channels)}
          .launch();
    return done;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
