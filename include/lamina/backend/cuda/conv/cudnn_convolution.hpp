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
  // smaller batch or image too.
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training, InputSize size = {}) {
    const Geometry g = G.at(size);
    for_each_chunk(g, batch, [&](Range samples) {
      if (!fits_cudnn(g)) return;
      const dnn::Problem problem = problem_of(queue, g, samples.size());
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
    if (training) queue.workspace.take<T>(in_a_chunk(g.out_size()));
    const std::size_t fallback_bytes = Fallback::workspace(queue, samples, training, size);
    const Scratch scratch{queue, in_a_chunk(g.in_size()) + in_a_chunk(g.out_size())};
    return (std::max)(queue.workspace.used(), fallback_bytes);
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    const Geometry g = G.at(op.size);
    for_each_chunk(g, op.batch, [&](Range samples) {
      const Operands part = part_of(g, op, samples);
      if (!fits_cudnn(g) || !try_forward(queue, g, part)) Fallback::forward(queue, part);
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    if (!op.wants_gradients()) return;
    const Geometry g = G.at(op.size);
    // This is the gradient with respect to the activation's input.
    T* dz = queue.workspace.take<T>((std::min)(op.batch, chunk_samples(g)) * g.out_size());
    for_each_chunk(g, op.batch, [&](Range samples) {
      Operands rest = part_of(g, op, samples);
      if (op.activation != Activation::none) {
        for_each(queue, rest.batch * g.out_size(), ActivationGradient{op.activation}, dz,
                 static_cast<const T*>(rest.y), rest.dy);
        rest.dy = dz;
        rest.activation = Activation::none;
      }
      if (fits_cudnn(g)) {
        if (rest.dx != nullptr && try_input_gradient(queue, g, rest)) rest.dx = nullptr;
        if (rest.dweight != nullptr && try_weight_gradient(queue, g, rest)) rest.dweight = nullptr;
      }
      // Lamina's kernels compute the bias's gradient, and any other that cuDNN did not.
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

  static void for_each_chunk(const Geometry& g, Index batch,
                             const std::invocable<Range> auto& body) {
    const Index chunk = chunk_samples(g);
    for (Index first = 0; first < batch; first += chunk) {
      body(Range{.begin = first, .end = (std::min)(first + chunk, batch)});
    }
  }

  static Operands part_of(const Geometry& g, Operands op, Range samples) {
    const auto skip = [&](auto*& data, Index size) {
      if (data != nullptr) data += samples.begin * size;
    };
    op.batch = samples.size();
    skip(op.x, g.in_size());
    skip(op.dx, g.in_size());
    skip(op.y, g.out_size());
    skip(op.dy, g.out_size());
    return op;
  }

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
    if (op.bias != nullptr || op.activation != Activation::none) {
      const Matrix<T> y{op.y, op.batch * g.y.out() * g.x.out(), G.out_channels};
      for_each_index(y.rows * y.columns,
                     ApplyEpilogue<T>{y, {.bias = op.bias, .activation = op.activation}, true});
    }
    return true;
  }

  static bool try_input_gradient(Queue<Cuda> queue, const Geometry& g, const Operands& op) {
    const Scratch scratch{queue, elements_of(g, op.batch)};
    const bool done = dnn::run<dnn::BackwardData>(problem_of(queue, g, op.batch),
                                                  to_filters(queue, op.weight, scratch.filters),
                                                  op.dy, op.dx, scratch.cudnn_workspace);
    if (done) finish_input_gradient(g, op);
    return done;
  }

  static bool try_weight_gradient(Queue<Cuda> queue, const Geometry& g, const Operands& op) {
    const Scratch scratch{queue, elements_of(g, op.batch)};
    const bool done = dnn::run<dnn::BackwardFilter>(problem_of(queue, g, op.batch), op.x, op.dy,
                                                    scratch.filters, scratch.cudnn_workspace);
    if (done) for_each_index(weights, AddFilters<T, G>{scratch.filters, op.dweight});
    return done;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
