// A convolution and its transpose, bound to their shapes. They share a geometry, which is always
// the convolution's, and with it the kernels and the order of the weight.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/layers/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The filters are stored with the convolution's output channel innermost.
constexpr std::array<Parameter, 2> filters_and_bias(const Geometry& g, int dimensions, Index biases,
                                                    bool biased) {
  const bool line = dimensions == 1;
  return {Parameter{.name = "weight",
                    .shape = line ? Axes{g.out_channels, g.group_inputs(), g.x.kernel}
                                  : Axes{g.out_channels, g.group_inputs(), g.y.kernel, g.x.kernel},
                    .fan_in = g.depth(),
                    .order = line ? Axes{2, 1, 0} : Axes{2, 3, 1, 0}},
          Parameter{
              .name = "bias", .shape = {biases}, .fan_in = g.depth(), .role = trained_if(biased)}};
}

// Its forward pass is the convolution's input gradient, and its input gradient is the convolution.
template <Geometry G, bool Biased, int Dimensions>
struct BoundTransposedConvolution {
  using Output = ImageShape<Dimensions, G.in_channels, G.y.in, G.x.in>;

  static constexpr std::array parameters = filters_and_bias(G, Dimensions, G.in_channels, Biased);

  // It is no Kind::product: its own output channel is not the weight's innermost axis, so a batch
  // norm would fold into the wrong elements.
  static constexpr Traits traits{.layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = 2 * G.out_size() * G.depth()};

  template <class Context>
  using Kernel = Convolution<typename Context::Device, typename Context::Scalar, G>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .weight = context.parameter(0).data(),
                                                .dy = context.input().data(),
                                                .dx = context.output().data(),
                                                .dx_bias = context.parameter(1).data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    const auto* dy = context.output_gradient().data();
    if (auto* dx = context.input_gradient().data()) {
      Kernel<Context>::forward(
          context.queue(),
          {.batch = context.batch_size(), .x = dy, .weight = context.parameter(0).data(), .y = dx});
    }
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .x = dy,
                                                .dy = context.input().data(),
                                                .dweight = context.gradient(0).data()});
    if (context.gradient(1).data() != nullptr) bias_gradient(context);
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    auto queue = context.queue();
    queue.workspace.template take<typename Context::Scalar>(row);
    return (std::max)(queue.workspace.used(),
                      Kernel<Context>::workspace(context.queue(), context.batch_size(), true));
  }

 private:
  static constexpr Index row = G.x.in * G.in_channels;

  // Down the images and then across them, since one sum of every pixel would lose precision.
  template <class Context>
  static void bias_gradient(const Context& context) {
    using D = typename Context::Device;
    using T = typename Context::Scalar;
    auto queue = context.queue();
    T* sums = queue.workspace.template take<T>(row);
    Memory<D>::zero(sums, sizeof(T) * to_size(row));
    add_rows(queue, as_matrix(context.output_gradient(), row), sums);
    add_rows<D, T>(queue, {sums, G.x.in, G.in_channels}, context.gradient(1).data());
  }
};

template <Geometry G, bool Biased, int Dimensions>
struct BoundConvolution {
  using Output = ImageAfter<G, Dimensions>;

  // The layer from this one's output to its input, whose weight can be this one's.
  template <bool WithBias>
  using Transpose = BoundTransposedConvolution<G, WithBias, Dimensions>;

  static constexpr std::array parameters = filters_and_bias(G, Dimensions, G.out_channels, Biased);

  static constexpr Traits traits{.kind = Kind::product,
                                 .layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = 2 * G.out_size() * G.depth()};

  template <class Context>
  using Kernel = Convolution<typename Context::Device, typename Context::Scalar, G>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), {.batch = context.batch_size(),
                                               .activation = context.activation(),
                                               .x = context.input().data(),
                                               .weight = context.parameter(0).data(),
                                               .bias = context.parameter(1).data(),
                                               .y = context.output().data(),
                                               .prepared = context.prepared()});
  }

  template <class Context>
  static Index prepare(const Context& context, typename Context::Scalar* to) {
    return Kernel<Context>::prepare(context.queue(), context.parameter(0).data(), to);
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .activation = context.activation(),
                                                .x = context.input().data(),
                                                .weight = context.parameter(0).data(),
                                                .y = context.output().data(),
                                                .dy = context.output_gradient().data(),
                                                .dx = context.input_gradient().data(),
                                                .dweight = context.gradient(0).data(),
                                                .dbias = context.gradient(1).data()});
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), context.batch_size(), context.training());
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
