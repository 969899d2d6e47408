// Implements convolution on the GPU as implicit GEMMs. The forward pass is one launch, with the
// bias and a ReLU. The backward pass is two, and one more for a bias or an activation.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/conv/tiling.hpp"
#include "lamina/backend/cuda/matrix_kernels.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Calls `body` with the operands of each chunk of up to `chunk` samples.
template <concepts::Scalar T>
void for_each_chunk(const Geometry& g, const ConvolutionOperands<T>& op, Index chunk,
                    const std::invocable<const ConvolutionOperands<T>&> auto& body) {
  for (Index first = 0; first < op.batch; first += chunk) {
    ConvolutionOperands<T> part = op;
    part.batch = (std::min)(chunk, op.batch - first);
    const auto skip = [first](auto*& data, Index size) {
      if (data != nullptr) data += first * size;
    };
    skip(part.x, g.in_size());
    skip(part.dx, g.in_size());
    skip(part.y, g.out_size());
    skip(part.dy, g.out_size());
    body(part);
  }
}

// Starts a backward pass: it undoes the activation and adds to the bias's gradient. It returns the
// operands for the rest of the pass, whose `dy` is the gradient before the activation.
template <concepts::Scalar T>
ConvolutionOperands<T> before_activation(Queue<Cuda>& queue, const Geometry& g,
                                         ConvolutionOperands<T> op) {
  const Matrix<const T> dy{op.dy, op.batch * g.y.out() * g.x.out(), g.out_channels};
  if (op.activation != Activation::none) {
    T* dz = queue.workspace.take<T>(op.batch * g.out_size());
    MatrixKernels<Cuda, T>::undo_activation(queue, op.activation, op.y, dy, dz, op.dbias);
    op.dy = dz;
  } else if (op.dbias != nullptr) {
    add_rows(queue, dy, op.dbias);
  }
  op.activation = Activation::none;
  op.dbias = nullptr;
  return op;
}

// Returns how many samples have at most `pixels` padded pixels together, but at least one. It
// throws if the kernels' ints cannot count a single sample.
inline Index samples_within(const Geometry& g, Index pixels) {
  // The phases of the input's gradient may together be up to a stride longer than the input.
  const auto reach = [](const WindowAxis& axis) {
    return axis.padded() + (std::min)(axis.stride, axis.padded()) - 1;
  };
  const Index filter = (std::max)(g.in_channels, g.out_channels) * g.y.kernel * g.x.kernel;
  constexpr Index most = index_limit / 4;
  if (reach(g.y) > most / reach(g.x) || filter > most) {
    fail("a convolution on a GPU takes at most ", most,
         " pixels in a padded image, and as many channels times kernel positions, but this has ",
         g.y.padded(), " x ", g.x.padded(), " and ", filter);
  }
  return (std::max)(pixels / (reach(g.y) * reach(g.x)), Index{1});
}

// `Pixels` bounds the padded pixels of one launch.
template <concepts::Scalar T, Geometry G, Index Pixels = index_limit / 4>
class GemmConvolution {
  using Operands = ConvolutionOperands<T>;

 public:
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training, InputSize size = {}) {
    if (training) queue.workspace.take<T>(batch * G.at(size).out_size());
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    const Geometry g = G.at(op.size);
    for_each_chunk(g, op, samples_within(g, Pixels), [&](const Operands& part) {
      launch(queue, g, OutputProduct<T>{g, part}, &ConvolutionPasses::output);
    });
    if (op.activation != Activation::none && op.activation != Activation::relu) {
      for_each(queue, op.batch * g.out_size(), Activate{op.activation}, op.y,
               static_cast<const T*>(op.y));
    }
  }

  static void backward(Queue<Cuda> queue, const Operands& given) {
    if (!given.wants_gradients()) return;
    const Geometry g = G.at(given.size);
    const Operands op = before_activation(queue, g, given);
    const RuntimeLock runtime;
    for_each_chunk(g, op, samples_within(g, Pixels), [&](const Operands& part) {
      PartialSums<T> sums;
      if (op.dweight != nullptr) {
        sums = launch(queue, g, WeightGradientProduct<T>{g, part},
                      &ConvolutionPasses::weight_gradient);
      }
      if (op.dx != nullptr) {
        launch(queue, g, InputGradientProduct<T>{g, part}, &ConvolutionPasses::input_gradient,
               sums);
      } else {
        for_each_block(sums.blocks, 0, sums);
      }
    });
  }

 private:
  // In full precision, a program compiles only the tiles that its convolutions use.
  static ConvolutionPasses exact_passes() {
    constexpr bool wide = has_channels_in_fours(G);
    constexpr int outputs = tile_columns(G.group_outputs());
    constexpr int inputs = tile_columns(G.group_inputs());
    constexpr int weight_rows = weight_tile_rows(G);
    return passes_with<Precision::full, wide, outputs, inputs, weight_rows>();
  }

  template <class Product, class Member>
  static PartialSums<T> launch([[maybe_unused]] const Queue<Cuda>& queue,
                               [[maybe_unused]] const Geometry& g, const Product& product,
                               [[maybe_unused]] Member pass, const PartialSums<T>& earlier = {}) {
    if constexpr (std::same_as<T, float>) {
      const ConvolutionPasses passes =
          queue.tensor_core_passes != nullptr ? queue.tensor_core_passes(g) : exact_passes();
      if (!passes.wide || is_wide(product)) return (passes.*pass)(product, earlier);
    }
    return general_launcher<Product>(product, earlier);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
