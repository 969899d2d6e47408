// Defines `conv1d` and `conv2d`, whose weight is a value like any other. They take the options of
// the layers `Conv1d` and `Conv2d`, and share those layers' requirements and kernels.
#pragma once

#include <algorithm>
#include <concepts>
#include <type_traits>

#include "lamina/layers/conv/convolution.hpp"
#include "lamina/trace/functions/products.hpp"
#include "lamina/trace/graph/unfolding.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// `ComputedOn<X...>::type` is the target of traced operands, or that of tensors.
template <class... X>
struct ComputedOn : std::type_identity<TargetOf<X...>> {};
template <concepts::Tensor... X>
struct ComputedOn<X...> : std::type_identity<On<typename FirstTensor<X...>::Device, RealOf<X...>>> {
};

// Returns the extents of a convolution of x, which has four axes even if the convolution has one
// dimension. Throws, or makes the model refuse a batch, if x is too small for the kernel.
LAMINA_LAZY Extents convolved_extents(const Geometry& g, Term x, int dimensions) {
  const char* function = x.graph->function;
  Extents extents{x.extent(0), g.out_channels, g.out_height(), g.out_width()};
  for (int axis = 2; axis < 4; ++axis) {
    const WindowAxis& path = axis == 2 ? g.y : g.x;
    if (path.in != dynamic) continue;
    const SymInt in = x.extent(axis);
    if (in.has_batch()) fail(function, " needs the batch on axis 0 and no other axis");
    const Index least = (std::max)(path.least_input(), Index{1});
    const char* what = spatial_axis_name(to_size(axis - 1), to_size(dimensions + 1));
    if (!require_at_least(in, least, function, what)) {
      fail(function, " needs ", what, " of at least ", least, ", but got ", in.constant);
    }
    extents[axis] = count_windows(path, in);
  }
  return extents;
}

// The kernels are compiled for one geometry, so the description depends on the shapes of the input
// and the weight. A one-dimensional convolution runs on images of one row.
template <int Dimensions, class Target, class In, class Filters, class... Options>
struct Convolve {
  static constexpr const char* name = Dimensions == 1 ? "conv1d" : "conv2d";
  static constexpr Index channels = extent_of<Filters>(0);
  static constexpr Index height = extent_of<Filters>(2);
  static constexpr Index width = extent_of<Filters>(Dimensions + 1);
  static constexpr SlidingWindow window = detail::window_of<Options...>(Extent{height, width}, 1);

  template <Operand X, Operand Weight, Operand... Bias>
  static constexpr auto requirements() {
    constexpr bool ranks_fit = In::rank == Dimensions + 2 && Filters::rank == In::rank;
    if constexpr (!ranks_fit || Filters::is_dynamic) {
      return LAMINA_NEEDS(ranks_fit || Dimensions != 1,
                          "conv1d needs an input of (batch, channels, length), and a weight of "
                          "(outputs, channels / groups, length)") &&
             LAMINA_NEEDS(ranks_fit,
                          "conv2d needs an input of (batch, channels, height, width), and a weight "
                          "of (outputs, channels / groups, height, width)") &&
             LAMINA_NEEDS(false, "a convolution needs a weight with a static shape");
    } else {
      using Layer = std::conditional_t<Dimensions == 1, Conv1d<channels, width, Options...>,
                                       Conv2d<channels, Extent{height, width}, Options...>>;
      return LAMINA_NEEDS(!OptionList<Options...>::has(OptionKind::no_bias),
                          "conv1d and conv2d do not take NoBias; leave out the bias instead") &&
             PartAccess::requirements<Layer, RowOf<In>>() &&
             LAMINA_NEEDS(extent_of<Filters>(1) * window.groups == extent_of<In>(1),
                          "a convolution needs a weight whose axis 1 has the input's channels, "
                          "divided by Groups") &&
             bias_suits_weight<Weight, Bias...>() && are_real<X, Weight, Bias...>();
    }
  }

  static constexpr Geometry geometry() { return window.template geometry_for<RowOf<In>>(channels); }

  static constexpr Signature result(Signature x, const Signature& /*weight*/,
                                    const Signature& /*bias*/ = {}) {
    x.shape[1] = channels;
    x.shape[2] = geometry().out_height();
    return with_extent(x, -1, geometry().out_width());
  }

  Term operator()(Term x, Term weight, Term bias = {}) const {
    constexpr AxisSet row = Dimensions == 1 ? only_axis(2) : 0;
    x = unsqueeze(x, row);
    weight = unsqueeze(weight, row);
    Term y;
    if constexpr (std::same_as<Target, AnyTarget>) {
      y = convolve_by_unfolding(geometry(), x, weight);
    } else {
      using Kernels =
          ConvolutionProducts<typename Target::Device, typename Target::Scalar, geometry()>;
      y = convolve(Kernels::erased, ConvolutionProduct::output, x, weight,
                   convolved_extents(geometry(), x, Dimensions));
    }
    return squeeze(bias.exists() ? y + reshape(bias, {channels, 1, 1}) : y, row);
  }
};

// Holds the operands' types, so that the options can follow them as a second list.
template <class X, class Weight, class... Bias>
struct ConvolutionOf {
  template <int Dimensions, class... Options>
  using With = Convolve<Dimensions, typename ComputedOn<X, Weight, Bias...>::type,
                        typename X::Shape, typename Weight::Shape, Options...>;
};

}  // namespace detail::trace

/// Cross-correlates a (batch, channels, length) input with a weight of (outputs, channels / groups,
/// length), and adds the bias if there is one. The options are `Stride`, `Padding` or
/// `SamePadding`, `Dilation` and `Groups`, as for `Conv1d`.
template <class... Options, detail::trace::Array X, detail::trace::Array Weight,
          detail::trace::Array... Bias,
          class Function = typename detail::trace::ConvolutionOf<X, Weight, Bias...>::template With<
              1, Options...>>
detail::trace::Result<Function, X, Weight, Bias...> conv1d(const X& x, const Weight& weight,
                                                           const Bias&... bias) {
  return call(Function{}, x, weight, bias...);
}

/// Cross-correlates a (batch, channels, height, width) input with a weight of (outputs, channels /
/// groups, height, width), and adds the bias if there is one. The options are `Stride`, `Padding`
/// or `SamePadding`, `Dilation` and `Groups`, as for `Conv2d`.
template <class... Options, detail::trace::Array X, detail::trace::Array Weight,
          detail::trace::Array... Bias,
          class Function = typename detail::trace::ConvolutionOf<X, Weight, Bias...>::template With<
              2, Options...>>
detail::trace::Result<Function, X, Weight, Bias...> conv2d(const X& x, const Weight& weight,
                                                           const Bias&... bias) {
  return call(Function{}, x, weight, bias...);
}

}  // namespace lamina::inline LAMINA_ISA
