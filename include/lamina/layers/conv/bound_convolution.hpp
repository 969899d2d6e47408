// Implements convolution and transposed convolution for one geometry. The public layers in
// convolution.hpp and transposed_convolution.hpp check their options, and then use these.
//
// A `Geometry` holds the sizes, strides and padding of an ordinary convolution. A transposed
// convolution is described by the Geometry of the convolution that it reverses, so the two use the
// same kernels, and store their weights in the same order. That lets them share a weight.
// `Dimensions` is 1 or 2, and a one-dimensional layer runs as an image of one row.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/layers/conv/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Declares the weight and the bias. In memory, the weight's axes are (kernel height, kernel width,
// input channel, output channel) of the ordinary convolution.
constexpr std::array<Parameter, 2> filters_and_bias(const Geometry& g, int dimensions, Index biases,
                                                    bool biased) {
  const bool one_dimensional = dimensions == 1;
  return {Parameter{.name = "weight",
                    .shape = one_dimensional
                                 ? Axes{g.out_channels, g.group_inputs(), g.x.kernel}
                                 : Axes{g.out_channels, g.group_inputs(), g.y.kernel, g.x.kernel},
                    .fan_in = g.depth(),
                    .order = one_dimensional ? Axes{2, 1, 0} : Axes{2, 3, 1, 0}},
          Parameter{
              .name = "bias", .shape = {biases}, .fan_in = g.depth(), .role = trained_if(biased)}};
}

// Returns the shortest input that has this many windows along a dynamic axis.
template <class Number>
constexpr Number shortest_input(const WindowAxis& path, const Number& windows) {
  return (windows - 1) * path.stride + path.least_input();
}

// Sets the dynamic extents of the output of the transpose of `g`, and makes the model refuse an
// input so small that the padding would crop all of that.
LAMINA_LAZY void size_transposed(LayerSizes& sizes, const Geometry& g) {
  const std::size_t rank = sizes.output.size();
  for (std::size_t axis = 1; axis < rank; ++axis) {
    const WindowAxis& path = axis + 1 == rank ? g.x : g.y;
    if (path.in != dynamic) continue;
    const SymInt& windows = sizes.inputs[0][axis];
    const Index cropped = (std::max)(1 - path.least_input(), Index{0});
    sizes.require_at_least(windows, 1 + divide_up(cropped, path.stride),
                           spatial_axis_name(axis, rank));
    sizes.output[axis] = shortest_input(path, windows);
  }
  sizes.flops = sizes.input_size() * (2 * g.depth());
}

// Implements the transpose of the convolution `G`. Its forward pass is that convolution's input
// gradient, and its input gradient is that convolution's forward pass.
template <Geometry G, bool Biased, int Dimensions>
struct BoundTransposedConvolution {
  using Output = ImageShape<Dimensions, G.in_channels, G.y.in, G.x.in>;

  static constexpr std::array parameters = filters_and_bias(G, Dimensions, G.in_channels, Biased);

  // Nothing is fused or folded into this layer. Its own output channel is not the weight's
  // innermost axis, so a Predictor would fold a batch norm into the wrong elements.
  static constexpr Traits traits{.layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = 2 * G.at({}).out_size() * G.depth(),
                                 .definition = {Computes::transposed_convolution}};
  static constexpr Geometry convolution = G;

  static void sizes(LayerSizes& sizes) { size_transposed(sizes, G); }

  template <class Context>
  using Kernel = Convolution<typename Context::Device, typename Context::Scalar, G>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .size = size_of_images(context.output()),
                                                .weight = context.parameter(0).data(),
                                                .dy = context.input().data(),
                                                .dx = context.output().data(),
                                                .dx_bias = context.parameter(1).data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    const auto* dy = context.output_gradient().data();
    const InputSize size = size_of_images(context.output_gradient());
    if (auto* dx = context.input_gradient().data()) {
      Kernel<Context>::forward(context.queue(), {.batch = context.batch_size(),
                                                 .size = size,
                                                 .x = dy,
                                                 .weight = context.parameter(0).data(),
                                                 .y = dx});
    }
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .size = size,
                                                .x = dy,
                                                .dy = context.input().data(),
                                                .dweight = context.gradient(0).data()});
    if (context.gradient(1).data() != nullptr) bias_gradient(context);
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    const InputSize size = size_of_images(context.output());
    auto queue = context.queue();
    queue.workspace.template take<typename Context::Scalar>(G.at(size).x.in * G.in_channels);
    return (std::max)(
        queue.workspace.used(),
        Kernel<Context>::workspace(context.queue(), context.batch_size(), true, size));
  }

 private:
  // Sums the output's gradient for each channel in two stages, first over all the images' rows and
  // then across the columns. A single running sum over every pixel would lose precision.
  template <class Context>
  static void bias_gradient(const Context& context) {
    using D = typename Context::Device;
    using T = typename Context::Scalar;
    const Index width = G.at(size_of_images(context.output_gradient())).x.in;
    const Index row_size = width * G.in_channels;
    auto queue = context.queue();
    T* sums = queue.workspace.template take<T>(row_size);
    Memory<D>::zero(sums, sizeof(T) * to_size(row_size));
    add_rows(queue, as_matrix(context.output_gradient(), row_size), sums);
    add_rows<D, T>(queue, {sums, width, G.in_channels}, context.gradient(1).data());
  }
};

// These two collect the arrays of a convolution's passes.
template <class Context>
LAMINA_ONE_COPY auto forward_operands(const Context& context) {
  return ConvolutionOperands<typename Context::Scalar>{.batch = context.batch_size(),
                                                       .size = size_of_images(context.input()),
                                                       .activation = context.activation(),
                                                       .x = context.input().data(),
                                                       .weight = context.parameter(0).data(),
                                                       .bias = context.parameter(1).data(),
                                                       .y = context.output().data(),
                                                       .prepared = context.prepared()};
}

template <class Context>
LAMINA_ONE_COPY auto backward_operands(const Context& context) {
  return ConvolutionOperands<typename Context::Scalar>{.batch = context.batch_size(),
                                                       .size = size_of_images(context.input()),
                                                       .activation = context.activation(),
                                                       .x = context.input().data(),
                                                       .weight = context.parameter(0).data(),
                                                       .y = context.output().data(),
                                                       .dy = context.output_gradient().data(),
                                                       .dx = context.input_gradient().data(),
                                                       .dweight = context.gradient(0).data(),
                                                       .dbias = context.gradient(1).data()};
}

// Implements the convolution `G`, followed by any activation that the planner fused into it.
template <Geometry G, bool Biased, int Dimensions>
struct BoundConvolution {
  using Output = OutputImage<G, Dimensions>;

  // This is the layer that maps the output back to the input's shape with the same weight, as the
  // decoder of a tied autoencoder does.
  template <bool WithBias>
  using Transpose = BoundTransposedConvolution<G, WithBias, Dimensions>;
  // A stride reduces several dynamic sizes to the same one, so the transpose cannot restore them.
  static constexpr bool loses_size =
      (G.y.in == dynamic && G.y.stride > 1) || (G.x.in == dynamic && G.x.stride > 1);

  static constexpr std::array parameters = filters_and_bias(G, Dimensions, G.out_channels, Biased);

  static constexpr Traits traits{.kind = Kind::linear_or_conv,
                                 .layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = 2 * G.at({}).out_size() * G.depth(),
                                 .definition = {Computes::convolution}};
  static constexpr Geometry convolution = G;

  // A network may have dozens of geometries, which share one type of context and its code.
  using ContextShape =
      std::conditional_t<G.is_dynamic(), ImageShape<Dimensions, dynamic, dynamic, dynamic>,
                         Shape<>>;

  static void sizes(LayerSizes& sizes) { sizes.flops = size_windows(sizes, G) * (2 * G.depth()); }

  template <class Context>
  using Kernel = Convolution<typename Context::Device, typename Context::Scalar, G>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), forward_operands(context));
  }

  template <class Context>
  static ParameterUse parameter_use(std::size_t parameter) {
    const bool plain = parameter > 0 || Kernel<Context>::needs_plain_weight();
    return plain ? ParameterUse::plain : ParameterUse::prepared;
  }

  // Packs or transforms the weight for a Predictor, and returns the number of scalars in the
  // result.
  template <class Context>
  static Index prepare(const Context& context, typename Context::Scalar* to) {
    return Kernel<Context>::prepare(context.queue(), context.parameter(0).data(), to);
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), backward_operands(context));
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), context.batch_size(), context.training(),
                                      size_of_images(context.input()));
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
