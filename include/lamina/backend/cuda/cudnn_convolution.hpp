// Implements convolution through cuDNN. The batch is processed in chunks of samples, which bounds
// the workspace and keeps the sizes within cuDNN's ints. Lamina's own kernels run any pass that
// cuDNN does not support.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <limits>

#include "lamina/backend/cuda/cudnn.hpp"
#include "lamina/backend/cuda/direct_convolution.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns whether cuDNN can describe one sample of this geometry. cuDNN counts a tensor's elements
// in an int, pads both ends of an axis equally, and always takes every window that fits.
constexpr bool fits_cudnn(const Geometry& g) {
  if (g.y.windows > 0 || g.x.windows > 0) return false;
  return (std::max)({g.y.padded() * g.x.padded() * g.in_channels, g.out_size(),
                     g.depth() * g.out_channels, g.y.stride, g.x.stride}) <=
         (std::numeric_limits<int>::max)();
}

// Adds a weight gradient from cuDNN to Lamina's. Lamina's weights are a matrix with a column for
// each filter, and cuDNN's filters are its transpose.
template <concepts::Scalar T, Geometry G>
struct AddFilters {
  const T* filters;
  T* weights;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    weights[i] += filters[i % g.out_channels * g.depth() + i / g.out_channels];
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
  // smaller batch too.
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training) {
    for_each_chunk(batch, [&](Range samples) {
      const dnn::Problem problem = problem_of(queue, samples.size());
      dnn::algorithm_for<dnn::Forward>(problem);
      if (!training) return;
      dnn::algorithm_for<dnn::BackwardData>(problem);
      dnn::algorithm_for<dnn::BackwardFilter>(problem);
    });
    const Index samples = (std::min)(batch, Index{chunk_samples});
    if (training) take_dz(queue, samples);
    const std::size_t fallback_bytes = Fallback::workspace(queue, samples, training);
    const Scratch scratch{queue, samples};
    return (std::max)(queue.workspace.used(), fallback_bytes);
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    for_each_chunk(op.batch, [&](Range samples) {
      const Operands part = part_of(op, samples);
      if (!try_forward(queue, part)) Fallback::forward(queue, part);
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    if (!op.wants_gradients()) return;
    T* dz = take_dz(queue, (std::min)(op.batch, Index{chunk_samples}));
    for_each_chunk(op.batch, [&](Range samples) {
      Operands rest = part_of(op, samples);
      if (op.activation != Activation::none) {
        for_each(queue, rest.batch * G.out_size(), ActivationGradient{op.activation}, dz,
                 static_cast<const T*>(rest.y), rest.dy);
        rest.dy = dz;
        rest.activation = Activation::none;
      }
      if (rest.dx != nullptr && try_input_gradient(queue, rest)) rest.dx = nullptr;
      if (rest.dweight != nullptr && try_weight_gradient(queue, rest)) rest.dweight = nullptr;
      // Lamina's kernels compute the bias's gradient, and any other that cuDNN did not.
      Fallback::backward(queue, rest);
    });
  }

 private:
  static constexpr Index weights = G.depth() * G.out_channels;
  static constexpr Index fitting_samples = Elements / (std::max)(G.in_size(), G.out_size());
  // If a chunk has a multiple of this many samples, every chunk is aligned as well as the first.
  static constexpr Index aligned_samples = dnn::operand_alignment / sizeof(T);
  static constexpr Index chunk_samples = fitting_samples >= aligned_samples
                                             ? fitting_samples / aligned_samples * aligned_samples
                                             : (std::max)(fitting_samples, Index{1});

  // Returns the limit on cuDNN's workspace. It leaves room for a copy of the operands in another
  // layout, and for partial sums.
  static std::size_t max_workspace_bytes(Index samples) {
    constexpr std::size_t budget = std::size_t{256} << 20U;
    const Index operands = samples * (G.in_size() + G.out_size()) + weights;
    return std::clamp(4 * sizeof(T) * to_size(operands), blas_workspace_bytes, budget);
  }

  // By default cuDNN may round floats to TF32, so full precision has to ask for FMA math. These
  // cuDNN calls cannot round floats to bfloat16, so that setting gets TF32, which is more precise.
  static dnn::Problem problem_of(Queue<Cuda> queue, Index samples) {
    constexpr bool single = std::same_as<T, float>;
    return {
        .g = G,
        .samples = samples,
        .type = single ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE,
        .math = single && queue.precision == Precision::full ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH,
        .max_workspace_bytes = max_workspace_bytes(samples)};
  }

  struct Scratch {
    Scratch(Queue<Cuda>& queue, Index samples) : filters(queue.workspace.take<T>(weights)) {
      const std::size_t bytes = max_workspace_bytes(samples);
      if (bytes <= blas_workspace_bytes) return;
      cudnn_workspace = queue.workspace.take<std::byte>(static_cast<Index>(bytes));
    }

    T* filters;
    std::byte* cudnn_workspace = nullptr;
  };

  // Allocates dz, the gradient with respect to the activation's input.
  static T* take_dz(Queue<Cuda>& queue, Index samples) {
    return queue.workspace.take<T>(samples * G.out_size());
  }

  static void for_each_chunk(Index batch, const std::invocable<Range> auto& body) {
    for (Index first = 0; first < batch; first += chunk_samples) {
      body(Range{.begin = first, .end = (std::min)(first + chunk_samples, batch)});
    }
  }

  static Operands part_of(Operands op, Range samples) {
    const auto skip = [&](auto*& data, Index size) {
      if (data != nullptr) data += samples.begin * size;
    };
    op.batch = samples.size();
    skip(op.x, G.in_size());
    skip(op.dx, G.in_size());
    skip(op.y, G.out_size());
    skip(op.dy, G.out_size());
    return op;
  }

  // Transposes the weight into cuDNN's layout in `filters`, and returns that.
  static const T* to_filters(Queue<Cuda> queue, const T* weight, T* filters) {
    MatrixKernels<Cuda, T>::transpose(queue, weight, filters, 1, G.depth(), G.out_channels);
    return filters;
  }

  // Each `try_` function runs one pass with cuDNN, and returns false if cuDNN does not support it.
  static bool try_forward(Queue<Cuda> queue, const Operands& op) {
    const Scratch scratch{queue, op.batch};
    if (!dnn::run<dnn::Forward>(problem_of(queue, op.batch), op.x,
                                to_filters(queue, op.weight, scratch.filters), op.y,
                                scratch.cudnn_workspace)) {
      return false;
    }
    if (op.bias != nullptr || op.activation != Activation::none) {
      const Matrix<T> y{op.y, op.batch * G.y.out() * G.x.out(), G.out_channels};
      for_each_index(y.rows * y.columns,
                     ApplyEpilogue<T>{y, {.bias = op.bias, .activation = op.activation}, true});
    }
    return true;
  }

  static bool try_input_gradient(Queue<Cuda> queue, const Operands& op) {
    const Scratch scratch{queue, op.batch};
    const bool done = dnn::run<dnn::BackwardData>(problem_of(queue, op.batch),
                                                  to_filters(queue, op.weight, scratch.filters),
                                                  op.dy, op.dx, scratch.cudnn_workspace);
    if (done) finish_input_gradient(G, op);
    return done;
  }

  static bool try_weight_gradient(Queue<Cuda> queue, const Operands& op) {
    const Scratch scratch{queue, op.batch};
    const bool done = dnn::run<dnn::BackwardFilter>(problem_of(queue, op.batch), op.x, op.dy,
                                                    scratch.filters, scratch.cudnn_workspace);
    if (done) for_each_index(weights, AddFilters<T, G>{scratch.filters, op.dweight});
    return done;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
